"""Whether torch.compile repays its start-up on the networks' arithmetic. It needs a C++ compiler."""

from __future__ import annotations

import os
from tempfile import TemporaryDirectory

import torch

from benchmarks.speed.bench import Bench, Result
from benchmarks.tables import Row
from socc_models.settings import TrainingSettings, stage_settings
from socc_models.training.actor_critic import TIES_EVERY, improve_policy
from socc_models.training.job import Job, Target, whole_frontier


def measure(bench: Bench) -> Result:
    solution, settings = bench.solved("fund", "quick")[0], TrainingSettings(**stage_settings()["control"])
    network = solution.networks["control"].copy()
    job = Job(solution.system, solution.draws("test").seeded(0, "compile"), settings)
    timed, settling = (4, 2) if bench.tiny else (640, TIES_EVERY)  # by then every variant has been compiled

    def train(iterations: int) -> float:
        brief = job.but(iterations=iterations)
        return bench.timed(lambda: improve_policy(brief, Target(whole_frontier), network))[1]

    eager, critic, policy = train(timed) / timed, network.critic, network.actor
    methods = (critic, "read"), (policy, "propose"), (critic.encode, "features"), (policy.encode, "features")
    with TemporaryDirectory() as cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache  # as on a user's first solve
        for owner, name in methods:
            setattr(owner, name, torch.compile(getattr(owner, name), dynamic=False, disable=bench.tiny))
        first = train(settling)
        compiled = train(timed) / timed
    start_up = first - settling * compiled
    row: Row = {
        "eager, ms": 1000 * eager,
        "compiled, ms": 1000 * compiled,
        "start-up, s": start_up,
        "iterations to repay it": round(start_up / (eager - compiled)) if compiled < eager else "never",
    }
    caption = (
        "One update of the fund's policy and critic, with both and their features compiled from an empty "
        f"cache. At standard effort step 4 makes {settings.iterations:,} such updates."
    )
    return {"title": "torch.compile", "caption": caption, "tables": [[row]]}
