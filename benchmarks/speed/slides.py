"""The five-step recipe taken literally, for as long as a standard solve of the fund.

Adam throughout: step 1 by rollouts, w by its second-order equation on step 1's paths, and (u, a) with a
penalty wherever the budget's martingale falls below w. Steps 3 and 5 bear on neither the policy nor w, so
their time goes to the others. It is written for the fund: one state, one noise and no running terms.
"""

from __future__ import annotations

from itertools import product
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from benchmarks.judge import Act, Score
from benchmarks.speed.bench import Bench, Point, Result
from benchmarks.speed.plain import (
    BATCH,
    Plain,
    Policy,
    dates,
    euler,
    minimise,
    ranked,
    rollout,
    starting_box,
)
from benchmarks.tables import Row
from socc_models import Box

TIME_SHARES = (0.2, 0.3, 0.5)
TRIAL = 0.17  # of a step's time, for each candidate in its search
RATES, PENALTIES = (3e-3, 1e-2, 3e-2, 1e-1), (1.0, 3.0, 10.0)


class Recipe:
    def __init__(self, bench: Bench) -> None:
        self.bench, self.judge = bench, bench.judge("fund")
        self.problem, self.span = self.judge.problem, self.judge.cost_span
        self.initial, self.generator = (
            starting_box(self.problem),
            torch.Generator(bench.device).manual_seed(0),
        )
        assert callable(self.problem.cost)
        self.cost = self.problem.cost

    def starts(self, n: int = BATCH) -> Tensor:
        return self.initial.sample(n, self.generator).float()

    def least_cost_control(self, rate: float, seconds: float) -> Policy:
        policy = Policy(self.problem, self.initial, self.bench.device)
        minimise(self.bench, policy, lambda: rollout(self.problem, policy, self.starts())[1], rate, seconds)
        return policy

    def boundary(self, policy: Policy, rate: float, seconds: float) -> Plain:
        """w, in spans."""
        problem, w = self.problem, Plain(self.problem, self.initial, 1, self.bench.device)
        with torch.no_grad():
            paths = torch.stack(rollout(problem, policy, self.starts(16 * BATCH))[2])
            times = dates(problem, paths[0])
            t, x = times[:-1].flatten(), paths[:-1].flatten(0, 1)
            u = policy(t, x)
            visits = torch.cat([t[:, None], x, problem.drift(t, x, u), problem.diffusion(t, x, u)[:, 0]], 1)

        def draw(rows: Tensor, n: int) -> Tensor:
            return rows[torch.randint(len(rows), (n,), device=rows.device)]

        def loss() -> Tensor:
            t, x, drift, volatility = draw(visits, 2 * BATCH).unbind(1)
            t, x, final = t.requires_grad_(), x.requires_grad_(), draw(paths[-1], BATCH)
            w_t, w_x = torch.autograd.grad(w(t, x[:, None]).sum(), (t, x), create_graph=True)
            (w_xx,) = torch.autograd.grad(w_x.sum(), x, create_graph=True)
            residual = w_t + drift * w_x + volatility**2 * w_xx / 2
            miss = w.at(problem.horizon, final)[:, 0] - self.cost(final) / self.span
            return residual.square().mean() + miss.square().mean()

        minimise(self.bench, w, loss, rate, seconds)
        return w

    def control(self, w: Plain, rate: float, penalty: float, seconds: float) -> Policy:
        """(t, x, p) -> (u, a), with p and a in spans."""
        problem, covered = self.problem, Box([*self.initial.low, 0], [*self.initial.high, 2])
        policy = Policy(problem, covered, self.bench.device, extra=1)

        def loss() -> Tensor:
            x = self.starts()
            p, times = w.at(0, x).detach() + torch.rand_like(x), dates(problem, x)
            states, budgets = [], []
            for t in times[:-1]:
                u, a = policy(t, torch.cat([x, p], 1)).split(1, 1)
                x, increments = euler(problem, t, x, u)
                p = p + a * increments
                states.append(x)
                budgets.append(p)
            on_the_way = w(times[1:-1].flatten(), torch.cat(states[:-1])) - torch.cat(budgets[:-1])
            at_the_end = self.cost(x) / self.span - p[:, 0]
            breach: Tensor = on_the_way.relu().square().mean() + at_the_end.relu().square().mean()
            return penalty * breach - problem.reward(x).mean() / self.judge.reward_span

        minimise(self.bench, policy, loss, rate, seconds)
        return policy

    def in_money(self, w: Plain) -> Act:
        return lambda t, x: self.span * w.at(t, x)[:, 0]

    def score(self, policy: Policy, point: Point) -> Score:
        p, a = torch.full((self.judge.paths, 1), point[1] / self.span), torch.zeros(self.judge.paths, 1)

        def act(t: float, x: Tensor) -> Tensor:
            outputs = policy.at(t, torch.cat([x, p], 1)).cpu()
            a.copy_(outputs[:, 1:])
            return outputs[:, :1]

        def observe(increments: Tensor) -> None:
            p.add_(a * increments)

        return self.judge.score(act, *point, observe)


def measure(bench: Bench) -> Result:
    (solution, seconds), points = bench.solved("fund", "standard"), bench.compared("fund")
    recipe, judge = Recipe(bench), bench.judge("fund")
    first, second, fourth = (share * (1.0 if bench.tiny else seconds) for share in TIME_SHARES)
    start, starts = judge.starts[0], np.linspace(recipe.initial.low, recipe.initial.high, 13)

    def first_error(rate: float) -> float:
        policy = recipe.least_cost_control(rate, TRIAL * first)
        return ranked(judge.score(policy.at, start, judge.boundary(start)).overspend)

    def second_error(rate: float) -> float:
        return ranked(
            judge.boundary_error(recipe.in_money(recipe.boundary(cheapest, rate, TRIAL * second)), starts)
        )

    def fourth_error(choice: tuple[float, float]) -> float:
        return ranked(recipe.score(recipe.control(w, *choice, TRIAL * fourth), points[0]).error)

    cheapest = recipe.least_cost_control(first_rate := min(RATES, key=first_error), first)
    w = recipe.boundary(cheapest, second_rate := min(RATES, key=second_error), second)
    fourth_rate, penalty = min(product(RATES, PENALTIES), key=fourth_error)
    policy = recipe.control(w, fourth_rate, penalty, fourth)

    ours = [judge.score(solution.plan(*point).act, *point) for point in points]
    theirs = [recipe.score(policy, point) for point in points]
    halfway = ours[0].halfway[:256]

    def errors(scores: list[Score], boundary: Act) -> dict[str, float]:
        return {
            "gap plus overspend, %": fmean(score.error for score in scores),
            "w over the starts, %": judge.boundary_error(boundary, starts),
            "w halfway, %": judge.boundary_error(boundary, halfway, judge.problem.steps // 2),
        }

    literal, socc = errors(theirs, recipe.in_money(w)), errors(ours, solution.boundary)
    rows: list[Row] = [
        {"method": "the literal recipe", **literal},
        {"method": "socc, standard", **socc},
        {"method": "socc over the recipe, as a ratio", **{name: socc[name] / literal[name] for name in socc}},
    ]
    caption = (
        f"The fund, with {first + second + fourth:.0f} s of training each. The recipe spends it all on "
        f"steps 1, 2 and 4, at rates {first_rate:g}, {second_rate:g} and {fourth_rate:g} with a penalty of "
        f"{penalty:g}: the best of {len(RATES)} rates and {len(PENALTIES)} penalties in short runs that are "
        f"not counted. Gap plus overspend is a mean over {len(points)} points; w is a root mean square, "
        "halfway over the states that socc's plan reaches. All are in percent of the frontier's spans."
    )
    return {"title": "Beside the slides' recipe, taken literally", "caption": caption, "tables": [rows]}
