"""No tensor strays from the solver's device."""

import pytest
import torch
from solver_cases import TINY, Tracking, effort_problem
from torch.overrides import TorchFunctionMode

from socc_models import Box, CVaR, ProblemError, ShortfallProbability, Simplex, Solution, solve
from socc_models.dynamics.functions import pick_device
from socc_models.dynamics.system import System
from socc_models.evaluation import evaluate
from socc_models.settings import stage_settings
from socc_models.solution.identity import check_same_problem, save_identity

PROBLEMS = {
    "two noises": (Tracking.problem, "euler"),
    "the PDE losses": (Tracking.problem, "pde"),
    "a discontinuity": (effort_problem(cost=ShortfallProbability(0.0), running_cost=None, steps=40), "euler"),
    "CVaR on a simplex": (
        effort_problem(
            initial=Box([0.0], [0.1]),
            controls=Simplex(2),
            drift=lambda t, x, u: u[:, :1],
            cost=CVaR(0.9),
            running_cost=None,
        ),
        "euler",
    ),
}


class Strays(TorchFunctionMode):
    """Lists the calls that made a tensor on the default device, which is then "meta"."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        if isinstance(result, torch.Tensor) and result.is_meta:
            self.calls.append(func)
        return result


def use(problem, loss, device):
    solution = solve(problem, settings=TINY | {"loss": loss}, device=device)
    x = solution.system.start_range.mean(0, keepdim=True)
    evaluate(solution, stage_settings(overrides={"paths": 64})["evaluation"])
    return solution.value(0.5, x, 9.0), *solution.control(0.5, x, 9.0), solution.boundary_control(0.5, x)


@pytest.mark.parametrize("name", PROBLEMS)
def test_every_tensor_is_made_on_the_chosen_device(name):
    """With another default device, a tensor made without naming one lands there, as it would beside a GPU."""
    with torch.device("meta"), Strays() as strays:
        answers = use(*PROBLEMS[name], "cpu")
    assert strays.calls == []
    assert all(answer.isfinite().all() for answer in answers)


def test_a_solution_saved_under_tf32_loads_without_it(tmp_path):
    def drift(t, x, u):
        """Rounds as a card's products do, where the switch lets them."""
        rounding = (u.half().float() - u).detach()
        return u + rounding * (torch.backends.cuda.matmul.fp32_precision == "tf32")

    system = System(effort_problem(drift=drift), torch.device("cpu"))
    usual, torch.backends.cuda.matmul.fp32_precision = torch.backends.cuda.matmul.fp32_precision, "tf32"
    try:
        save_identity(system, tmp_path, system.start_range[None].float(), 0)
        assert torch.backends.cuda.matmul.fp32_precision == "tf32"
    finally:
        torch.backends.cuda.matmul.fp32_precision = usual
    check_same_problem(system, tmp_path)


@pytest.mark.parametrize("device", ["cuda:x", "cuda:", "cuda:-1", "gpu", "cuda:99"])
def test_a_device_that_is_not_there_is_refused(device):
    with pytest.raises(ProblemError, match="device"):
        pick_device(device)


@pytest.mark.gpu
@pytest.mark.parametrize("name", PROBLEMS)
def test_everything_runs_on_cuda(name):
    assert all(answer.is_cuda and answer.isfinite().all() for answer in use(*PROBLEMS[name], "cuda"))


@pytest.mark.gpu
def test_cuda_finds_the_closed_form_and_the_cpu_loads_it(tmp_path):
    x = torch.tensor([[0.2, 0.0]])
    solve(Tracking.problem, effort="quick", device="cuda").save(tmp_path)
    value = Solution.load(tmp_path, Tracking.problem, "cpu").value(0.0, x, 0.5)
    assert float(value) == pytest.approx(float(Tracking(0.0).value(x, 0.5)), abs=0.01)
