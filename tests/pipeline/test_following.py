"""A schedule that follows a live mandate."""

import io
import json
import signal
from dataclasses import replace

import click
import pytest
from harness import finish

from socc.flows import run_commands
from socc.flows.schedule import following
from socc.flows.schedule_command import schedule
from socc.tasks import housekeeping
from socc.tasks import records as tag
from socc.tasks.advice import advise
from socc.tasks.errors import BadInput
from socc.tasks.following import LiveMandate, log_advice

TWO_LIMITS = """
from socc_models import Box, Expectation, Problem

problem = Problem(
    horizon=1.0,
    steps=2,
    initial=Box([0.9], [1.1]),
    controls=Box([0.0], [1.0]),
    drift=lambda t, x, u: u,
    diffusion=[[0.2]],
    reward=lambda x: x[:, 0],
    limits={"size/1": Expectation(lambda x: x[:, 0]), "effort": Expectation(running=lambda t, x, u: u[:, 0])},
    state_names=["wealth"],
    start=[1.0],
    budget={"size/1": 3.0, "effort": 2.0},
)
"""


@pytest.fixture
def mandate(copy, store):
    (file := copy.folder / "today.csv").write_text("time,level\n0,0\n")
    return LiveMandate.open(store, store.get(copy.run_id), file)


def usual_level(mandate, time):
    return round(float(mandate.policy.solution.covered_range(time).mean()), 2)


def add_row(mandate, time):
    with mandate.file.open("a") as file:
        print(time, usual_level(mandate, time), sep=",", file=file)


def test_a_schedule_advises_outlives_a_failure_and_holds_its_solve(copy, store, mandate):
    words = ("--follow", copy.run_id[:8], "--state-file", "today.csv", "--every", "1s")
    process = copy.start("schedule", *words)
    assert "Following run" in (process.stdout.readline() or process.stderr.read())
    mandate.file.unlink()
    firings = (line for line in process.stdout if line[0].isdigit() and "overdue" not in line)
    assert "today.csv: cannot read it: No such file" in next(firings)
    mandate.file.write_text("time,level\n0,0\n")
    line = next(firings)
    assert "time 0; state level = 0; control =push = " in line and "remaining budget 1" in line
    with pytest.raises(BadInput, match=r"followed by a schedule.*stop that first$"):
        housekeeping.to_free(store, [copy.run_id])
    process.send_signal(signal.SIGINT)
    finish(process)
    assert [run.status for run in store.search({tag.KIND: "follow"})] == ["FINISHED"]
    assert not store.search({}, "RUNNING") and len(store.search({tag.KIND: "stage"})) == 7
    assert housekeeping.to_free(store, [copy.run_id]) == [copy.run_id]


def test_a_firing_logs_what_advise_says_and_only_for_a_new_row(store, mandate, capsys, monkeypatch):
    follow, file = mandate.start(store), mandate.file
    log_advice(store, follow, file)
    add_row(mandate, 0.4)
    run = store.get(following(follow, str(file)))
    assert f"run {run.run_id}: time 0.4; state level = " in capsys.readouterr().out
    level = usual_level(mandate, 0.4)
    expected = advise(mandate.policy, 0.4, [level], None)
    figures = {name: expected[name] for name in ("remaining_budget", "least_budget", "value")}
    assert (
        run.metrics == {"time": 0.4, "state.level": level, "control._push": expected["control"][0]} | figures
    )
    assert [(each.step, each.value) for each in store.client.get_metric_history(follow, "time")] == [
        (1, 0),
        (2, 0.4),
    ]

    for text, said in [
        (f"Saved again\nTIME;LEVEL\n0.40;{level}\n", f"no new state.*in run {run.run_id[:8]}"),
        ("time,level\n0.1,0\n", "time 0.4 has been advised already"),
        ("time,level\n0.7,99\n", "row 2: level = 99 is outside what the solution covers"),
        ("time,level\n1.5,0\n", "0 to 1; got 1.5"),
        ("time,level\n", "no row below its header"),
        ("time,level\n0.7,0.", "half-written"),
    ]:
        file.write_text(text)
        with pytest.raises(BadInput, match=said):
            log_advice(store, follow, file)
    monkeypatch.setattr(run_commands, "print_json", lambda value: print(json.dumps(value)))
    run_commands.runs.main(["--json"], standalone_mode=False)
    listed = json.loads(capsys.readouterr().out)
    ((solve,), (shown,)) = listed["runs"], listed["follows"]
    assert (shown["follows"], shown["time"]) == (solve["run_id"], 0.4) and "half-written" in shown["error"]

    file.write_text(f"time,level\n0.4,{level}\n")
    with pytest.raises(BadInput, match="no new state"):  # nor after a restart
        log_advice(store, mandate.start(store), file)
    store.client.delete_run(run.run_id)
    assert "may be out of date" in log_advice(store, follow, file)["warnings"][0]
    file.write_text(f"time,level,budget\n0.4,{level},1.5\n")
    assert log_advice(store, follow, file)["remaining_budget"] == pytest.approx(1.5)
    assert not store.get(follow).tags[tag.ERROR]


def test_clean_keeps_the_advice_and_the_followed_solve(copy, store, mandate):
    def clean(*given):
        litter = housekeeping.find_litter(store, housekeeping.to_free(store, given))
        housekeeping.remove(store, litter)
        return sorted(run.kind for run in litter.runs)

    with store.ending(mandate.start(store)) as follow:
        advice = log_advice(store, follow, mandate.file)["run_id"]
        with pytest.raises(BadInput):
            log_advice(store, follow, mandate.file)
        with pytest.raises(BadInput, match="still running"):
            clean(follow)
        store.client.delete_run(copy.run_id)
        with pytest.raises(BadInput, match=r"the followed solve.*was deleted"):
            log_advice(store, follow, mandate.file)
        assert clean() == ["advice", "advice"]
        assert store.get(advice) and LiveMandate.open(store, store.get(copy.run_id), mandate.file)
    with pytest.raises(BadInput, match="start the schedule again"):
        log_advice(store, follow, mandate.file)
    assert clean(follow) == ["advice", "follow"]
    LiveMandate.open(store, store.get(copy.run_id), mandate.file).check()


def test_several_limits_go_by_name(copy, store, solve_here, monkeypatch):
    monkeypatch.setattr("socc.flows.display.STANDARD_OUTPUT", shown := io.StringIO())
    (copy.folder / "fund.py").write_text(TWO_LIMITS)
    solve = solve_here("fund.py", batch="32")["run_id"]
    (file := copy.folder / "today.csv").write_text("time,wealth,budget.effort\n0.5,1.25,1.5\n")
    follow = LiveMandate.open(store, store.get(solve), file).start(store)
    metrics = store.get(log_advice(store, follow, file)["run_id"]).metrics
    assert metrics["remaining_budget.effort"] == pytest.approx(1.5)
    assert metrics["remaining_budget.size_1"] > metrics["least_budget.size_1"]
    run_commands.runs.main([], standalone_mode=False)
    assert "effort = 1.5" in shown.getvalue().partition("remaining budget")[2]


def test_a_file_that_cannot_serve_is_refused_at_the_start(mandate):
    with pytest.raises(BadInput, match="no column 'budget'"):
        replace(mandate, policy=replace(mandate.policy, key=None)).check()
    for text, said in [("time,height\n", "no column 'level'"), ("time,level\n2,0\n", "0 to 1; got 2")]:
        mandate.file.write_text(text)
        with pytest.raises(BadInput, match=said):
            mandate.check()
    mandate.file.write_text("time,level\n")
    mandate.check()


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("", "either PROBLEM"),
        ("--follow abc", "either PROBLEM"),
        ("fund --state-file a.csv", "either PROBLEM"),
        ("fund --follow abc --state-file a.csv", "either PROBLEM"),
        ("--follow abc --state-file a.csv --seed 0", "solves nothing"),
        ("--follow abc --state-file a.csv --budget 1", "solves nothing"),
    ],
)
def test_options_that_do_not_go_together_are_refused(words, said):
    with pytest.raises(click.UsageError, match=said):
        schedule.main([*words.split(), "--every", "1d"], standalone_mode=False)
