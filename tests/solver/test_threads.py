"""Training borrows torch's thread count, and gives it back."""

import pytest
import torch
from solver_cases import TINY, effort_problem

from socc_models import solve


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize(("noises", "fewest"), [(1, 1), (50, 2)])
def test_only_a_wide_problem_trains_on_every_thread(two_threads, noises, fewest):
    counts = set()

    def drift(t, x, u):
        counts.add(torch.get_num_threads())
        return u

    solve(effort_problem(steps=2, drift=drift, diffusion=[[0.1] * noises]), settings=TINY, device="cpu")
    assert (min(counts), torch.get_num_threads()) == (fewest, 2)
