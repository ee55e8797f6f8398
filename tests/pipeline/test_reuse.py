"""Which stages run again, and that a damaged one is never used."""

import shutil

import pytest
from harness import ALL, BRIEFLY, alter, ran, truncate

import socc_models
from socc.flows.solve import solve
from socc.tasks.advice import load_policy
from socc.tasks.errors import BadInput, Damaged
from socc.tasks.request import Request


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_a_setting_reruns_its_stage_and_those_downstream(solve_here):
    assert ran(solve_here(**{"boundary_value.iterations": 6})) == ALL[3:]
    assert ran(solve_here()) == []


def test_a_budget_edited_in_the_file_reruns_only_evaluation(copy, solve_here):
    edit(copy.folder / "drift.py", "budget=1.0,", "budget=1.5,  # the board agreed")
    result = solve_here()
    assert (ran(result), result["plan"]["budget"]) == (["evaluation"], 1.5)


def test_a_constant_changed_in_an_imported_module_trains_anew(copy, solve_here):
    edit(copy.folder / "constants.py", "0.2", "0.9")
    result = solve_here()
    assert ran(result) == ALL
    assert result["least_budget"] != copy.result["least_budget"]


def test_a_change_to_the_solver_trains_anew(copy, tmp_path):
    changed = shutil.copytree(socc_models.__path__[0], tmp_path / "changed/socc_models")
    with (changed / "errors.py").open("a") as file:
        file.write("CHANGED = True\n")
    assert ran(copy.json("solve", "drift.py", *BRIEFLY, PYTHONPATH=str(changed.parent))) == ALL


def test_a_stage_trained_alone_does_not_displace_the_one_that_others_rest_on(copy, store, solve_here):
    alone = solve(Request.resumed(store, store.get(copy.run_id), {}, "control"), store, "cpu")
    assert ran(alone) == ["control"]
    assert ran(solve_here()) == []
    with pytest.raises(BadInput, match="not a finished solve"):
        load_policy(store, store.get(alone["run_id"]))
    with pytest.raises(BadInput, match="not a setting of control"):
        Request.resumed(store, store.get(copy.run_id), {"boundary.loss": "pde"}, "control")


@pytest.mark.parametrize(("stage", "damage"), [("samples", alter), ("control", truncate), ("value", alter)])
def test_a_damaged_file_is_named_and_computed_again(copy, store, solve_here, stage, damage):
    run = store.get(copy.result["stages"][stage]["run_id"])
    damage(file := store.path(run, next(iter(run.files))))
    with pytest.raises(Damaged, match=file.name):
        Request.resumed(store, store.get(copy.run_id), {})
    if stage != "samples":
        assert file.name in copy.refusal("advise", copy.run_id, "--time", 0, "--state", 0)
    again = solve_here()
    assert ran(again) == ALL[ALL.index(stage) :]
    assert again["plan"]["reward"] == pytest.approx(copy.result["plan"]["reward"], rel=1e-3)
    assert ran(solve_here()) == []


def test_a_deleted_run_is_named_and_computed_again(copy, store, solve_here):
    store.client.delete_run(deleted := copy.result["stages"]["value"]["run_id"])
    assert f"{deleted}, was deleted" in copy.refusal("solve", "--from", copy.run_id)
    assert ran(solve_here()) == ["value", "evaluation"]


def test_a_deleted_experiment_does_not_block_new_solves(copy, store, solve_here):
    store.client.delete_experiment(store.client.get_experiment_by_name("socc").experiment_id)
    assert ran(solve_here()) == ALL
    assert "was deleted" in copy.refusal("advise", copy.run_id, "--time", 0, "--state", 0)


def test_a_copied_project_keeps_working_and_never_touches_the_original(solved, copy, store, solve_here):
    def state():
        return {path: path.stat().st_mtime_ns for path in solved.folder.rglob("*")}

    before = state()
    result = solve_here(budget=2)
    store.client.log_text(copy.run_id, "through MLflow's own paths", "note.txt")
    assert ran(result) == ["evaluation"] and result["report"].startswith(str(copy.folder))
    assert (copy.artifacts(copy.run_id) / "note.txt").exists()
    assert state() == before
