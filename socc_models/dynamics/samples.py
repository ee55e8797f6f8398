"""Starts and paths of noise, in separate sets for training, calibration and testing."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from socc_models.dynamics.functions import draw_starts
from socc_models.dynamics.latin_hypercube import draw_in_blocks
from socc_models.problem.noise import Empirical, Sampled, Scenarios
from socc_models.problem.statement import Problem

MOST_NUMBERS = 2**22  # of noise in one set: 16 MB
MOST_PATHS, FEWEST_PATHS = 2**14, 16
SCENARIO_SHARES = {"training": (0.0, 0.5), "calibration": (0.5, 0.8), "test": (0.8, 1.0)}


@dataclass(frozen=True)
class PathSet:
    starts: NDArray[np.float64]
    """(n, d)"""
    increments: NDArray[np.float32]
    """(n, N, m): Brownian increments of variance dt, or the z of a transition."""


@dataclass(frozen=True)
class Samples:
    training: PathSet
    calibration: PathSet
    test: PathSet


def derive_seed(seed: int, purpose: str) -> int:
    """Unrelated streams from one seed."""
    return int(np.random.SeedSequence([seed, *purpose.encode()]).generate_state(1)[0])


def draw_samples(problem: Problem, noises: int, seed: int) -> Samples:
    def one_set(use: str) -> PathSet:
        own = derive_seed(seed, use)
        if isinstance(problem.noise, Scenarios):
            paths = share_of_scenarios(problem.noise, use, seed)
        else:
            paths = draw_noise(problem, noises, own)
        return PathSet(draw_starts(problem, len(paths), own).numpy(), paths.astype(np.float32))

    return Samples(*map(one_set, SCENARIO_SHARES))


def share_of_scenarios(scenarios: Scenarios, use: str, seed: int) -> NDArray[np.float64]:
    """At random, since a generator may write its paths in order of their outcome."""
    count = len(scenarios.paths)
    first, last = (round(share * count) for share in SCENARIO_SHARES[use])
    return scenarios.paths.numpy()[np.random.default_rng(seed).permutation(count)[first:last]]


def draw_noise(problem: Problem, noises: int, seed: int) -> NDArray[np.float64]:
    paths = min(max(MOST_NUMBERS // (problem.steps * noises), FEWEST_PATHS), MOST_PATHS)
    law, random, count = problem.noise, np.random.default_rng(seed), paths * problem.steps
    if isinstance(law, Sampled):
        rows = draw_in_blocks(law, count, noises, seed).numpy()
    elif isinstance(law, Empirical):
        weights = torch.ones(len(law.rows)) if law.weights is None else law.weights
        rows = random.choice(law.rows.numpy(), count, p=(weights.double() / weights.sum()).numpy())
    else:
        normals, variance = random.standard_normal((count, noises)), 1.0 if law else problem.dt
        # Every path re-uses these rows, so their sampling error in covariance would not average out.
        rows = normals @ np.linalg.inv(np.linalg.cholesky(normals.T @ normals / count / variance)).T
    return rows.reshape(paths, problem.steps, noises)


def with_enough_starts(problem: Problem, paths: PathSet, seed: int) -> PathSet:
    """A set of long paths holds few, and their starts alone would not cover `initial`."""
    if len(paths.starts) >= MOST_PATHS:
        return paths
    more = draw_starts(problem, MOST_PATHS - len(paths.starts), derive_seed(seed, "starts"))
    return PathSet(np.concatenate([paths.starts, more.numpy()]), paths.increments)
