"""A fund's problem file with a file of scenarios, from the solve to advice once that file is gone."""

import numpy as np
import pandas as pd
from harness import TINY

from socc.tasks.advice import advise, load_policy
from socc.tasks.definition import Definition
from socc.tasks.files import digest
from socc.tasks.request import Request
from socc_models import Polytope, Simplex
from socc_models.problem_file import resolve

FUND = """
model = "fund"
scenarios = "paths.parquet"
signals = ["mood"]
long_only = true
max_weight = 0.6

[[limit]]
name = "tail"
kind = "cvar"
level = 0.8
reference = 1.0
budget = 0.3

[[limit]]
name = "fall/peak"
kind = "max_drawdown"
budget = 0.2
"""


def write_paths(file, seed):
    index = pd.MultiIndex.from_product([range(400), [0.25, 0.5]], names=["path", "date"])
    returns = np.random.default_rng(seed).normal(0.01, 0.03, (len(index), 3))
    pd.DataFrame(returns, index, ["A", "B", "mood"]).to_parquet(file)


def test_a_run_keeps_its_scenarios_and_a_changed_file_is_another_problem(copy, store, solve_here):
    (copy.folder / "fund.toml").write_text(FUND)
    write_paths(file := copy.folder / "paths.parquet", seed=0)
    result = solve_here("fund.toml", batch="32")
    assert result["plan"]["budget"] == {"tail": 0.3, "fall/peak": 0.2}
    run, logged = store.get(result["run_id"]), store.client.get_run(result["run_id"])
    inputs = {used.dataset.name: used.dataset.digest for used in logged.inputs.dataset_inputs}
    assert inputs["paths.parquet"] == digest(file)[:16]
    assert logged.data.params["model.limit.tail.level"] == "0.8"
    assert max(map(len, logged.data.params.values())) < 100
    assert store.fetch(run, "request.json").stat().st_size < 4000

    write_paths(file, seed=1)
    later = Request.new("fund.toml", overrides=TINY | {"batch": "32"})
    file.unlink()
    earlier = Request.of(store, run)
    assert later.fingerprint("samples", {}) != earlier.fingerprint("samples", {})
    policy = load_policy(store, run)  # built afresh, since the problem in memory is now the later one
    control = advise(policy, 0.0, list(policy.solution.problem.start), None)["control"]
    assert max(control[:2]) <= 0.6 + 1e-5 and abs(sum(control) - 1) < 1e-5


def test_a_run_of_the_first_release_keeps_the_controls_that_it_trained(tmp_path):
    today = Definition.read("fund", {"long_only": True, "weights": [0, 0.4]})
    released = {"name": "fund", "toml": resolve("fund", {"long_only": True, "weights": [0, 0.4]})}
    old = Definition.load(released, tmp_path.joinpath)
    for definition, controls in ((today, Polytope), (old, Simplex)):
        assert isinstance(
            Definition.load(definition.save(tmp_path), tmp_path.joinpath).build().controls, controls
        )
