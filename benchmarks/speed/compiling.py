"""Whether torch.compile repays its start-up on the networks' arithmetic. It needs a C++ compiler."""

from __future__ import annotations

import os
from dataclasses import replace
from tempfile import TemporaryDirectory

import torch

from benchmarks.speed.bench import Bench, Result
from benchmarks.tables import Row
from socc_models.lesson import Lesson, whole_frontier
from socc_models.settings import stage_settings
from socc_models.training import Job, improve


def measure(bench: Bench) -> Result:
    solution, settings = bench.solved("fund", "quick")[0], stage_settings()["control"]
    network = solution.networks["control"].copy(solution.scales)
    job, timed = Job(solution.model, solution.draws("test").seeded(0, "compile"), settings), 4 if bench.tiny else 640

    def train(iterations: int) -> float:
        brief = replace(job, settings=settings | {"iterations": iterations})
        return bench.timed(lambda: improve(brief, Lesson(whole_frontier), network))[1]

    eager = train(timed) / timed
    with TemporaryDirectory() as cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache  # as on a user's first solve
        for owner, name in ((network.critic, "read"), (network.critic.encode, "features"), (network.actor, "raw")):
            setattr(owner, name, torch.compile(getattr(owner, name), dynamic=False, disable=bench.tiny))
        start_up = train(2)
        compiled = train(timed) / timed
    row: Row = {
        "eager, ms": 1000 * eager,
        "compiled, ms": 1000 * compiled,
        "start-up, s": start_up,
        "iterations to repay it": round(start_up / (eager - compiled)) if compiled < eager else "never",
    }
    caption = (
        "One iteration of step 4 on the fund, with both networks and their features compiled from an empty "
        f"cache. The step has {settings['iterations']:,} iterations at standard effort."
    )
    return {"title": "torch.compile", "caption": caption, "tables": [[row]]}
