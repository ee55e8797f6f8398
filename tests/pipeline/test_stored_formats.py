import json
import tarfile
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from harness import holding, ran
from store_a_solution import answers, problem
from store_a_solve import PASSWORD

from socc.flows.solve import solve
from socc.tasks.advice import advise, load_policy
from socc.tasks.errors import BadInput
from socc.tasks.local_store import LocalStore
from socc.tasks.request import Request
from socc.tasks.samples import read_paths
from socc_models import Solution
from socc_models.solution.plan import PlanKey

STORED = Path(__file__).with_name("stored")
ARCHIVES, SOLUTIONS = (sorted(STORED.glob(f"{kind}-*.tar.xz")) for kind in ("solve", "solution"))


def unpack(archive, folder):
    with tarfile.open(archive) as packed:
        packed.extractall(folder, filter="data")
    return json.loads((folder / "expected.json").read_text())


@pytest.mark.parametrize("archive", SOLUTIONS, ids=lambda path: path.name)
def test_a_solution_saved_by_an_earlier_release_gives_the_same_answers(archive, tmp_path):
    expected = unpack(archive, tmp_path)
    found = answers(Solution.load(tmp_path, problem(), "cpu"), PlanKey(**expected["key"]))
    assert list(found) == list(expected["answers"])
    for name, numbers in expected["answers"].items():
        assert found[name] == pytest.approx(numbers, rel=1e-3, abs=1e-4), name


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name)
def test_a_solve_stored_by_an_earlier_release_opens(archive, empty, prefect_url):
    expected = unpack(archive, empty.folder)
    advice = empty.json("advise", expected["run_id"], *expected["question"])
    for name in ("control", "remaining_budget", "least_budget", "value"):
        assert advice[name] == pytest.approx(expected["advice"][name], rel=1e-3, abs=1e-4)
    (listed,) = empty.json("runs")["runs"]
    assert listed["run_id"] == expected["run_id"] and listed["warnings"] == advice["warnings"]

    empty.env["PREFECT_API_URL"] = prefect_url
    again = empty.json("solve", "--from", expected["run_id"], "--set", "paths=65")
    assert ran(again) == ["evaluation"]
    # A later release may find a better plan with the same networks, but never a worse one.
    assert again["plan"]["reward"]["mean"] > 0.99 * expected["plan"]["reward"]["mean"]
    assert again["plan"]["cost"]["mean"] <= again["plan"]["budget"] == expected["plan"]["budget"]
    alone = empty.json("stage", "control", "--run", expected["run_id"])
    assert ran(alone) == ["control"]
    assert ran(empty.json("solve", "--from", alone["run_id"])) == ["value", "evaluation"]


@pytest.mark.parametrize("archive", sorted(STORED.glob("python-*.tar.xz")), ids=lambda path: path.name)
def test_a_python_problem_of_an_earlier_release_opens_and_passes_on_no_secret(archive, store, tmp_path):
    """The fixture sets this process up to run flows."""
    expected = unpack(archive, home := tmp_path / "earlier")
    earlier = LocalStore(home / "mlruns/mlflow.db", home)
    run, held = earlier.get(expected["run_id"]), holding(PASSWORD, home)
    advice = advise(load_policy(earlier, run), 0.0, [1.0], None)
    for name in ("control", "remaining_budget", "least_budget", "value"):
        assert advice[name] == pytest.approx(expected["advice"][name], rel=1e-3, abs=1e-4)
    again = solve(Request.resumed(earlier, run, {"paths": "65"}), earlier, "cpu")
    assert ran(again) == ["evaluation"] and again["plan"]["cost"]["mean"] <= expected["plan"]["budget"]
    assert sorted(holding(PASSWORD, home)) == sorted(held)


def test_the_first_releases_start_and_budget_are_recovered(tmp_path):
    run_id = unpack(STORED / "solve-3.tar.xz", tmp_path)["run_id"]
    store = LocalStore(tmp_path / "mlruns/mlflow.db", tmp_path)
    from_the_model = load_policy(store, store.get(run_id)).mandate
    next(tmp_path.rglob("input_example.json")).unlink()
    for start, budget in (from_the_model, load_policy(store, store.get(run_id)).mandate):
        assert (start, budget) == ([1.0], pytest.approx(0.11))


def test_formats_from_a_later_release_are_refused(copy, store):
    file = next(copy.folder.glob("data/samples/*"))
    pq.write_table(pq.read_table(file).replace_schema_metadata({"socc.format": "99"}), file)
    with pytest.raises(BadInput, match=r"format 99.*upgrade socc"):
        read_paths(file)
    store.client.set_tag(copy.run_id, "socc.format", "99")
    assert "upgrade socc" in copy.refusal("advise", copy.run_id, "--time", 0, "--state", 0)
