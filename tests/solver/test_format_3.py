"""stored/format-3 holds a solution that the first release saved, and what that release answered."""

import json
from pathlib import Path

import pytest
import torch

from benchmarks.plain_simulation import reward_within
from socc_models import CVaR, Solution
from socc_models.catalogue import fund
from socc_models.networks.storage import FORMAT_VERSION, read_tensors

STORED = Path(__file__).with_name("stored") / "format-3"
PROBLEM = fund(steps=4, limit=CVaR(0.9, reference=1.0))


def version(folder):
    return read_tensors(folder / "control.safetensors", torch.device("cpu"))[1]["version"]


def test_it_answers_as_it_did_and_so_does_its_copy_in_the_present_format(tmp_path):
    expected = json.loads((STORED / "expected.json").read_text())
    Solution.load(STORED, PROBLEM, "cpu").save(tmp_path)
    assert (version(STORED), version(tmp_path)) == (3, FORMAT_VERSION)
    t, x, p = (expected.pop(key) for key in "txp")
    for folder in (STORED, tmp_path):
        solution = Solution.load(folder, PROBLEM, "cpu")
        answers = {
            "boundary_control": solution.boundary_control(t, x),
            "boundary": solution.boundary(t, x),
            "boundary_value": solution.boundary_value(t, x),
            "control": solution.control(t, x, p)[0],
            "value": solution.value(t, x, p),
            "covers": solution.covers(t, [*x, [50.0]]),
        }
        for name, answer in expected.items():
            assert answers[name].flatten().tolist() == pytest.approx(answer, rel=1e-3, abs=1e-4), name


def test_it_still_makes_plans_that_meet_their_budget():
    plan = Solution.load(STORED, PROBLEM, "cpu").plan([1.0], 0.2)
    assert reward_within(PROBLEM, [1.0], plan.act, 0.2) > 1.05
