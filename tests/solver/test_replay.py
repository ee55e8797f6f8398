"""The CUDA fast path. Without a GPU, its step is recorded and replayed at the level of torch's operators."""

import pytest
import torch
from solver_cases import Tracking, effort_problem
from solver_jobs import first_scales, job_for
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from socc_models import Box, CVaR, ShortfallProbability, Simplex, solve
from socc_models.catalogue import regulator
from socc_models.dynamics.system import System
from socc_models.training.actor_critic import evaluate_policy, improve_policy
from socc_models.training.cuda_graph import LARGEST_MULTIPLE, batch_for_card
from socc_models.training.job import Target, whole_frontier
from socc_models.training.scale_estimation import new_network

CPU, aten = torch.device("cpu"), torch.ops.aten
NEED_THE_HOST = {aten._local_scalar_dense, aten.nonzero, aten.lift_fresh, aten._linalg_eigh, aten.is_nonzero}
PROBLEMS = {
    "ties": Tracking.problem,
    "a catalogue model": regulator(dimension=3, steps=4),
    "a control with levels": effort_problem(drift=lambda t, x, u: 1.0 * (u > 0.8) + 0.1 * u),
    "a jagged calendar": effort_problem(steps=40, running_reward=lambda t, x, u: (997 * t).sin() * u[:, 0]),
    "a discontinuity": effort_problem(cost=ShortfallProbability(0.0), running_cost=None),
    "CVaR on a simplex": effort_problem(
        initial=Box([0.0], [0.1]),
        controls=Simplex(2),
        drift=lambda t, x, u: u[:, :1],
        cost=CVaR(0.9),
        running_cost=None,
    ),
}


class Tape(TorchDispatchMode):
    """As in a CUDA graph, every Python number, branch and outside tensor is frozen at the first run."""

    def __init__(self, run):
        super().__init__()
        self.run, self.operations, self.result = run, [], None

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        assert operator.overloadpacket not in NEED_THE_HOST
        outputs = operator(*args, **kwargs or {})
        self.operations.append((operator, (args, kwargs or {}), outputs))
        return outputs

    def __call__(self):
        if self.result is None:
            with self:
                self.result = self.run()
            return self.result
        fresh = {}

        def current(value):
            return fresh.get(id(value), value) if isinstance(value, torch.Tensor) else value

        with torch.no_grad():
            for operator, arguments, outputs in self.operations:
                args, kwargs = tree_map(current, arguments)
                fresh |= zip(
                    map(id, tree_leaves(outputs)), tree_leaves(operator(*args, **kwargs)), strict=True
                )
        return current(self.result)


def weights_after_training(problem, capture):
    job = job_for(problem, capture)
    target, network = Target(whole_frontier, smoothing=0.5), new_network(job, first_scales(job))
    improve_policy(job, target, network)
    critic = evaluate_policy(job.but(iterations=5), target, network, network.critic)
    return [*network.actor.parameters(), *critic.parameters()]


@pytest.mark.parametrize("name", PROBLEMS)
def test_a_replayed_step_trains_exactly_as_an_eager_one(name):
    eager, replayed = (weights_after_training(PROBLEMS[name], capture) for capture in (None, Tape))
    torch.testing.assert_close(replayed, eager, atol=1e-5, rtol=0)


def test_batches_grow_with_the_card_until_its_memory_limits_them():
    small, wide = (System(regulator(dimension=d), CPU) for d in (2, 100))
    assert batch_for_card(small, 768, processors=132, memory=80 * 2**30) == 768 * LARGEST_MULTIPLE
    assert batch_for_card(small, 768, processors=24, memory=8 * 2**30) == 768 * 3
    assert batch_for_card(wide, 768, processors=132, memory=2 * 2**30) == 768


@pytest.mark.gpu
def test_a_cuda_graph_finds_the_closed_form():
    x = torch.tensor([[0.2, 0.0]])
    solution = solve(Tracking.problem, effort="quick", device="cuda", settings={"cuda": "graph"})
    assert float(solution.value(0.0, x, 0.5)) == pytest.approx(float(Tracking(0.0).value(x, 0.5)), abs=0.01)
