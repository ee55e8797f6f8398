"""A problem that is stated wrongly gets one clear line, before any training."""

import numpy as np
import pandas as pd
import pytest
import torch
from mandate_cases import walk

from socc_models import (
    Box,
    Choice,
    CVaR,
    Empirical,
    Expectation,
    Normal,
    Polytope,
    ProblemError,
    Sampled,
    Scenarios,
    solve,
)

ONE, PRIVATE = Normal(1), np.random.default_rng(0)
FAULTS = {
    r"holds nan at \[1, 0\]": lambda: Empirical([[0.1], [np.nan]]),
    "rows of equal length": lambda: Empirical([[0.1, 0.2], [0.3]]),
    "weights sum to 0.9, not 1": lambda: Empirical([1, 2], [0.5, 0.4]),
    "2 rows but 3 weights": lambda: Empirical([1, 2], [0.5, 0.25, 0.25]),
    "weights must be >= 0": lambda: Empirical([1, 2], [1.5, -0.5]),
    r"must have shape \(paths, steps, noises\)": lambda: Scenarios([1.0, 2.0]),
    "have 5 steps and the problem 4": lambda: walk(Scenarios(np.zeros((300, 5)))),
    "hold 50 paths, and it takes 200": lambda: walk(Scenarios(np.zeros((50, 4)))),
    "takes 4,000 to see the tail": lambda: walk(Scenarios(np.zeros((999, 4))), limits={"tail": CVaR(0.99)}),
    "for a table of draws use Empirical": lambda: Sampled(np.zeros(3)),
    r"draw returned shape \(3, 1\)": lambda: walk(Sampled(lambda n, generator: torch.zeros(3, 1))),
    r"transition returned shape \(61, 2\)": lambda: walk(Normal(2), transition=lambda t, x, u, z: x + z),
    r"of its own.*Sampled\(draw\)": lambda: walk(
        ONE, transition=lambda t, x, u, z: x + u + torch.randn_like(x)
    ),
    "draws random numbers": lambda: walk(
        ONE, transition=lambda t, x, u, z: x + u + (np.random.rand() < 1e-9)
    ),
    "transition draws random": lambda: walk(
        ONE, transition=lambda t, x, u, z: x + u + torch.from_numpy(PRIVATE.random(x.shape) < 0.002)
    ),
    "the same rows every time": lambda: walk(Sampled(lambda n, _: np.random.default_rng(0).random(n))),
    "meets row 0;": lambda: Polytope([0.55, 0.55, 0], [1, 1, 1e6], [[1, 1, 0]], [1]),
    "low and high meets row 0;": lambda: Polytope([0, 0], [1, 1], [[0, 0]], [-0.1]),
    "got drift and transition and noise": lambda: walk(ONE, drift=lambda t, x, u: u),
    "empty: no control between low and high meets the total;": lambda: Polytope([0, 0], [0.4, 0.4], total=1),
    "meets row 0 and row 2;": lambda: Polytope([0, 0], [1, 1], [[1, 0], [0, 1], [-1, 0]], [0.2, 1, -0.3]),
    r"expected \(1, 2\)": lambda: Polytope([0, 0], [1, 1], [[1, 1, 1]], [1]),
    "rows and bounds together": lambda: Polytope([0, 0], [1, 1], [[1, 1]]),
    "300 options": lambda: Choice(np.arange(300)),
    "or a list of these": lambda: walk(ONE, controls=[Box(0, 1), (0, 1)]),
    "5 limits; socc solves at most 4": lambda: walk(ONE, limits={name: CVaR(0.9) for name in "abcde"}),
    "in place of cost": lambda: walk(ONE, cost=CVaR(0.9)),
    "terminal.*running.*or both": Expectation,
    "budget names 'tail', which is no limit": lambda: walk(ONE, budget={"tail": 1.0}),
    "the limit 'odd' returned shape": lambda: walk(ONE, limits={"odd": lambda x: x.sum()}),
}


@pytest.mark.parametrize("words", FAULTS)
def test_a_fault_is_named(words):
    with pytest.raises(ProblemError, match=words) as refusal:
        solve(FAULTS[words]())
    assert "\n" not in str(refusal.value)


def test_vectors_may_be_series_or_reversed_arrays():
    caps = pd.Series([0.4, 0.7], index=["A", "B"])
    assert Polytope(0 * caps, caps, total=1).high == (0.4, 0.7)
    assert Empirical([1, 2], np.array([0.25, 0.75])[::-1]).weights.tolist() == [0.75, 0.25]


def test_the_pde_loss_is_for_diffusions():
    with pytest.raises(ProblemError, match="needs a drift and a diffusion"):
        solve(walk(ONE), settings={"value.loss": "pde"})


def test_progress_is_shown_only_to_someone_who_is_watching(capsys):
    for progress in (None, True):
        solve(walk(ONE), settings={"iterations": 1, "batch": 8}, progress=progress)
        assert capsys.readouterr().err.count("100 %") >= 6 if progress else not capsys.readouterr().err
