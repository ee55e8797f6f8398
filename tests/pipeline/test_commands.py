import csv
import json
import subprocess
import sys
import tomllib

import pyarrow.parquet as pq
import pytest
import torch
from harness import ALL, BRIEFLY, NETWORKS, ROOT, TINY, fetch, ran, wait_until

from socc.tasks.definition import Definition
from socc.tasks.local_store import LocalStore
from socc_models import solve
from socc_models.networks.storage import load_network
from socc_models.settings import USUAL_PATHS
from socc_models.stages import STAGES

TRAINER = "socc_models.training"


@pytest.fixture(scope="module")
def library(solved):
    problem = Definition.read(str(solved.folder / "drift.py"), {}).build()
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # as in the commands
    yield solve(problem, device="cpu", settings=TINY)
    torch.set_num_threads(threads)


def plan_as_evaluated(solution):
    """An evaluation on fewer paths than usual plans on fewer too."""
    paths = solution.networks["control"].plan_paths * int(TINY["paths"]) // USUAL_PATHS
    return solution.plan([0.0], 1.0, paths=paths)


def test_a_first_solve_runs_seven_stages_quietly_and_leaves_no_process(solved):
    assert ran(solved.result) == ALL
    assert solved.output.stderr == "a problem file may print\n"
    assert solved.result["plan"]["budget"] == 1.0
    assert solved.result["headline"][:20] in (solved.folder / solved.result["report"]).read_text("utf-8")
    assert sorted(path.name.split("-")[0] for path in (solved.folder / "data/samples").iterdir()) == [
        "calibration",
        "test",
        "training",
    ]
    assert [path.name for path in solved.folder.parent.iterdir()] == [solved.folder.name]
    assert not solved.processes()


def test_the_flow_gives_the_numbers_of_the_library(solved, library):
    for name in NETWORKS:
        file = solved.artifacts(solved.result["stages"][name]["run_id"]) / f"{name}.safetensors"
        stored, trained = load_network(file, "cpu"), library.networks[name]
        assert all(map(torch.equal, stored.critic.parameters(), trained.critic.parameters(), strict=True))
    plan = plan_as_evaluated(library)
    assert solved.result["plan"]["reward"]["mean"] == pytest.approx(plan.reward.mean, rel=1e-6)
    assert solved.result["plan"]["cost"]["mean"] == pytest.approx(plan.cost.mean, rel=1e-6)


def test_mlflow_holds_a_child_for_each_stage_with_its_curve_weights_source_and_upstream(solved):
    client = LocalStore(solved.folder / "mlruns/mlflow.db", solved.folder).client
    ids = {name: stage["run_id"] for name, stage in solved.result["stages"].items()}
    for name, stage in STAGES.items():
        run = client.get_run(ids[name])
        assert (run.info.run_name, run.info.status) == (name, "FINISHED")
        assert run.data.tags["mlflow.parentRunId"] == solved.run_id
        assert [run.data.params[f"upstream.{key}"] for key in stage.upstream] == [
            ids[k] for k in stage.upstream
        ]
        sources = {file.path for file in client.list_artifacts(ids[name], "problem")}
        assert sources == {"problem/problem.txt"}
        if name in NETWORKS:
            assert run.data.params["iterations"] == "5"
            assert 5 <= client.get_metric_history(ids[name], "loss")[-1].step <= 10  # with any refit
            assert [used.dataset.name for used in run.inputs.dataset_inputs] == ["training"]
    parent = client.get_run(solved.run_id)
    assert parent.data.metrics["reward"] == solved.result["plan"]["reward"]["mean"]
    assert not [
        path for path in solved.folder.rglob("*") if path.suffix in (".pkl", ".pickle", ".pt", ".pyc")
    ]


def test_the_same_command_reuses_every_stage_and_prefect_sees_seven_tasks(copy, prefect_url):
    shown = copy.run("solve", "drift.py", *BRIEFLY)
    assert [line.split() for line in shown.stderr.splitlines()[1:]] == [[name, "reused"] for name in ALL]
    assert copy.result["headline"] in shown.stdout
    latest, first = copy.json("runs")["runs"]
    assert (first["run_id"], latest["status"], latest["reward"]) == (copy.run_id, "FINISHED", first["reward"])

    def completed():
        query = {"flow_runs": {"name": {"any_": [f"solve-{latest['run_id'][:8]}"]}}}
        tasks = json.loads(fetch(f"{prefect_url}/task_runs/filter", query))
        return sorted(task["name"].rpartition("-")[0] for task in tasks if task["state_type"] == "COMPLETED")

    wait_until(lambda: completed() == sorted(ALL), patience=60)


def test_a_stage_trains_alone_in_a_fresh_process_and_solve_from_runs_what_follows(copy):
    (copy.folder / "drift.py").unlink()
    (copy.folder / "constants.py").unlink()
    alone = copy.json(
        "stage", "boundary", "--run", copy.run_id[:6].upper(), "--seed", 7, "--set", "iterations=6"
    )
    assert list(alone) == ["run_id", "stages"]
    assert (list(alone["stages"]), ran(alone)) == (["samples", "boundary_control", "boundary"], ["boundary"])
    after = copy.json("solve", "--from", alone["run_id"])
    assert ran(after) == ["control", "value", "evaluation"]
    assert after["stages"]["boundary"]["run_id"] == alone["stages"]["boundary"]["run_id"]
    assert after["stages"]["boundary_value"]["run_id"] == copy.result["stages"]["boundary_value"]["run_id"]
    settings = dict(copy.rows(f"SELECT key, value FROM params WHERE run_uuid = '{after['run_id']}'"))
    touched = [
        settings[f"{stage}.{key}"] for stage in ("boundary", "control") for key in ("seed", "iterations")
    ]
    assert touched == ["7", "6", "0", "5"]


def test_an_infeasible_budget_exits_3_with_a_report_and_the_least_budget(copy):
    result = copy.solve("--budget", "-1e-1", "--start", "-0.25", status=3)
    assert (result["plan"], result["verdict"], ran(result)) == (None, "no policy found", ["evaluation"])
    assert result["least_budget"] > 0 and (copy.folder / result["report"]).exists()
    assert "give the budget" in copy.refusal("advise", result["run_id"], "--time", 0, "--state", 0)


def test_advice_is_the_plans_or_that_for_the_budget_given(solved, library):
    plan, ask = (
        plan_as_evaluated(library),
        ("advise", solved.run_id[:8], "--time", 0.4, "--state", "-0.1"),
    )
    planned = solved.json(*ask)
    assert planned["control"] == pytest.approx(plan.act(0.4, [[-0.1]])[0].tolist(), abs=1e-5)
    assert planned["remaining_budget"] == pytest.approx(float(plan.remaining(0.4, [[-0.1]])), abs=1e-5)
    assert planned["least_budget"] == pytest.approx(float(library.boundary(0.4, [[-0.1]])), abs=1e-5)
    given = solved.json(*ask, "--budget", 3)
    assert given["control"] == pytest.approx(library.control(0.4, [[-0.1]], 3.0)[0][0].tolist(), abs=1e-5)
    assert given["value"] == pytest.approx(float(library.value(0.4, [[-0.1]], 3.0)), abs=1e-5)
    assert solved.json(*ask, "--budget", -5, status=3)["least_budget"] == planned["least_budget"]
    assert "=push" in solved.run(*ask).stdout


@pytest.mark.parametrize(
    ("words", "unwanted"),
    [
        (["--help"], {"torch", "mlflow", "prefect", "numpy"}),
        (["runs"], {"torch", "mlflow", "prefect"}),
        (["advise", "RUN", "--time", "0", "--state", "0"], {"mlflow", "prefect", "pandas", TRAINER}),
        (["advise", "RUN", "--time", "0", "--state", "0.2"], {"mlflow", "prefect", "pandas", TRAINER}),
    ],
)
def test_quick_commands_skip_the_slow_imports(solved, words, unwanted):
    words = [word.replace("RUN", solved.run_id) for word in words]
    lines = solved.run(*words, PYTHONPROFILEIMPORTTIME="1").stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "click" in imported and not imported & unwanted


def test_what_is_wrong_with_a_run_shows_in_its_tag_in_the_list_and_in_advice(solved):
    warnings, ask = solved.result["warnings"], ("advise", solved.run_id, "--time", 0, "--state", 0)
    assert "Undertrained" in warnings[0] and "more iterations" in warnings[0]
    assert solved.rows("SELECT value FROM tags WHERE key = 'socc.warnings'") == [("\n".join(warnings),)]
    assert solved.json("runs")["runs"][0]["warnings"] == solved.json(*ask)["warnings"] == warnings
    assert all(f"Warning: {warnings[0]}" in solved.run(*words).stdout for words in (["runs"], ask))


def test_exports_agree_and_a_name_like_a_formula_stays_text(solved, tmp_path):
    as_csv = solved.json("export", solved.run_id, "--out", tmp_path)
    as_parquet = solved.json("export", solved.run_id, "--out", tmp_path, "--format", "parquet")
    with open(as_csv["paths"], encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    paths = pq.read_table(as_parquet["paths"])
    assert "'=push" in rows[0] and "=push" in paths.column_names
    assert [float(row["level"]) for row in rows] == paths["level"].to_pylist()
    assert {"cost", "reward"} <= set(pq.read_table(as_parquet["frontier"]).column_names)


def test_new_and_calibrate_write_problem_files_and_replace_none(empty):
    empty.run("new", "Pension")
    assert tomllib.loads((empty.folder / "pension.toml").read_text("utf-8"))["model"] == "pension"
    prices = ROOT / "examples/prices.csv"
    assert "pension.toml exists" in empty.refusal("calibrate", prices, "--out", "pension.toml")
    estimated = empty.json("calibrate", prices, "--out", "fund.toml")
    problem = Definition.read(str(empty.folder / "fund.toml"), {}).build()
    assert set(estimated["assets"]) <= set(problem.control_names)


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("solve", "give either a PROBLEM"),
        ("solve fund --set iterations", "takes key=value"),
        ("solve fund --effort hard", "'hard' is not one of"),
        ("solve fnud", "the nearest is 'fund'"),
        ("solve fund --set steps=1000000000", "10000"),
        ("solve drift.py --start 50", "outside the range solved"),
        ("stage boundry --run RUN", "the nearest is 'boundary'"),
        ("solve --from zzz", "no solve's ID starts with 'zzz'"),
        ("advise RUN --time 0 --state 50", "level = 50 is outside what the solution covers"),
        ("advise RUN --time 2 --state 0", "0 to 1"),
        ("advise RUN --time 0 --state 1,2", "expected 1: level"),
        ("advise RUN --time 0 --state nan", "finite numbers"),
        ("advise ' --time 0 --state 0", "no solve's ID"),
        ("backtest fund --since 2020-01-01", "fund has no prices"),
        ("sweep fund --vary budget=1,2 --seeds 501", "1,002 solves"),
        ("sweep fund --seeds 3 --set seed=5", "would train the same networks 3 times"),
        (f"sweep fund --seeds 2 {' '.join(f'--set {name}.seed=5' for name in ALL[:-1])}", "--seed N"),
        ("advise RUN --time 0 --state 0.51", "outside the range solved"),
        ("schedule fund --every fortnight", "15m"),
    ],
)
def test_bad_input_gets_one_line_and_stores_nothing(solved, command, said):
    before = solved.rows()
    assert said in solved.refusal(*command.replace("RUN", solved.run_id).split())
    assert solved.rows() == before and not solved.processes()


def test_the_solver_imports_nothing_of_the_pipeline():
    code = "import sys, socc_models.evaluation, socc_models.problem_file; print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"prefect", "mlflow", "socc", TRAINER} & set(imported.split())
