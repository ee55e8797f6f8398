"""The figures about the choice: the frontier, the outcomes, and what can be met at all."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from socc.tasks.report.drawing import (
    CONSTANT,
    FAINT,
    INK,
    LIMIT,
    PLAN,
    Picture,
    label,
    legend,
    panels,
    picture,
)
from socc_models.dynamics.estimate import Array, Estimate
from socc_models.evaluation import Evaluation
from socc_models.evaluation.numerals import plain
from socc_models.problem.statement import Problem

BINS, TAIL = 60, 0.005
FAR = 3  # a budget or a constant this many frontier lengths away is left out, so as not to squash the curve


def frontier_figure(found: Evaluation) -> Figure:
    figure, (ax,) = panels(1, 4.4)
    points = found.frontier
    ax.plot(*found.value_curve, color=PLAN, linewidth=1.6, alpha=0.55, label="value V, by the networks")
    ax.errorbar(
        points["cost"],
        points["reward"],
        2 * points["reward_stderr"],
        2 * points["cost_stderr"],
        fmt="o",
        markersize=4.5,
        color=PLAN,
        label="policies, by simulation",
    )
    low, high = ax.get_xlim()

    def is_near(cost: float) -> bool:
        return low - FAR * (high - low) <= cost <= high + FAR * (high - low)

    if is_near(found.budget):
        ax.axvline(
            found.budget, color=LIMIT, linewidth=1, linestyle="--", label=f"budget, {plain(found.budget)}"
        )
    if found.plan:
        mark(ax, found.plan.cost, found.plan.reward, "*", 17, INK, "the plan")
    if (constant := found.constant) and constant.meets_limit and is_near(constant.risk.mean):
        mark(ax, constant.risk, constant.reward, "D", 7, CONSTANT, "best constant control")
    label(ax, found.limit, f"expected {found.reward_words}")
    legend(ax)
    return figure


def mark(ax: Axes, cost: Estimate, reward: Estimate, marker: str, size: float, color: str, name: str) -> None:
    bars = 2 * reward.stderr, 2 * cost.stderr
    ax.errorbar(cost.mean, reward.mean, *bars, fmt="none", color=color, linewidth=1)
    ax.plot(
        cost.mean,
        reward.mean,
        marker,
        markersize=size,
        color=color,
        markeredgecolor="white",
        label=name,
        zorder=5,
    )


def frontier(found: Evaluation) -> Picture:
    caption = (
        f"The best expected {found.reward_words} for each budget, from this start. Bars are two standard "
        "errors, and often too small to see. To the left of the first dot no policy was found."
    )
    return picture(frontier_figure(found), caption)


def trades(found: Evaluation) -> Picture:
    """A column for each limit: the reward, and then each other cost, along that limit's frontier."""
    count = len(found.limits)
    figure, axes = panels(count * count, 2.4, columns=count)
    for column, (name, limit) in enumerate(found.limits.items()):
        others = {other: figures for other, figures in found.limits.items() if other != name}
        curves: list[tuple[str, Array, Estimate | None, float | None]]
        reward = found.plan.reward if found.plan else None
        curves = [(f"expected {found.reward_words}", limit.frontier["reward"], reward, None)]
        curves += [
            (it, limit.frontier[f"cost: {it}"], other.cost, other.budget) for it, other in others.items()
        ]
        for ax, (title, curve, planned, budget) in zip(axes[column::count], curves, strict=True):
            ax.plot(limit.frontier["cost"], curve, "o-", color=PLAN, markersize=3.5, linewidth=1.3)
            ax.axvline(limit.budget, color=LIMIT, linewidth=1, linestyle="--")
            if budget is not None:
                ax.axhline(budget, color=LIMIT, linewidth=1, linestyle="--")
            if planned and limit.cost:
                mark(ax, limit.cost, planned, "*", 13, INK, "the plan")
            label(ax, name, title)
    caption = (
        "Each column tightens one limit, from right to left, while the others keep their shadow prices. "
    )
    return picture(
        figure, caption + "Dashed lines are the budgets." + " The star is the plan." * bool(found.plan)
    )


def outcomes(problem: Problem, found: Evaluation) -> Picture:
    runs = {"the plan" if found.plan else "least-cost policy": found.distributions["policy"]}
    if "constant" in found.distributions:
        runs["best constant control"] = found.distributions["constant"]
    watched = {name: run.outcome for name, run in runs.items() if run.outcome is not None}
    rewards = {name: run.reward for name, run in runs.items()}
    if not watched:
        shown = {found.reward_words: rewards, "cost": {name: run.cost for name, run in runs.items()}}
    elif all(np.allclose(watched[name], rewards[name], atol=0) for name in runs):
        is_plain = found.reward_words == Evaluation.reward_words
        shown = {"final outcome, which is also the reward" if is_plain else found.reward_words: watched}
    else:
        shown = {"final outcome that the limit watches": watched, found.reward_words: rewards}
    figure, axes = panels(len(shown), 3.2)
    for ax, (name, samples) in zip(axes, shown.items(), strict=True):
        histogram(ax, samples)
        label(ax, name, "% of paths")
    for name in ("floor", "target", "reference"):
        if watched and (level := getattr(problem.stated_limits[found.lead], name, None)) is not None:
            low, high = axes[0].get_xlim()
            if low <= level <= high:
                axes[0].axvline(level, color=LIMIT, linewidth=1, linestyle="--", label=f"the limit's {name}")
    legend(axes[0])
    caption = f"Over {found.test_paths:,} test paths. Each end bar also holds the paths beyond it."
    return picture(figure, caption)


def histogram(ax: Axes, samples: dict[str, Array]) -> None:
    ends = np.array([np.quantile(values, [TAIL, 1 - TAIL]) for values in samples.values()])
    low, high = ends.min(), ends.max()
    if high - low <= 1e-5 * abs(high):  # every path comes to the same
        low, high = low - (0.01 * abs(low) or 1), high + (0.01 * abs(high) or 1)
    for (name, values), color in zip(samples.items(), (PLAN, CONSTANT), strict=False):
        counts, edges = np.histogram(values.clip(low, high), BINS, (low, high))
        shares = 100 * counts / len(values)
        ax.stairs(shares, edges, fill=True, color=color, alpha=0.22)
        ax.stairs(shares, edges, color=color, linewidth=1.3, label=name)


def viable_domain(found: Evaluation) -> Picture:
    figure, (ax,) = panels(1, 3.6)
    cut, name = found.domain, found.state_names[found.domain.state]
    least = cut.values[..., 0]
    for time, curve, style in zip(cut.times[:0:-1], least[:0:-1], (":", "--"), strict=False):
        ax.plot(
            cut.grid, curve, style, color=FAINT, linewidth=1.3, label=f"least budget at t = {plain(time)}"
        )
    ax.plot(cut.grid, least[0], color=PLAN, linewidth=2.2, label="least budget at t = 0")
    start = found.start[cut.state]
    ax.plot(start, found.at_start["boundary"].network, "o", color=PLAN, markersize=4)
    color = INK if found.plan else LIMIT
    ax.plot(
        start,
        found.budget,
        "*",
        color=color,
        markersize=15,
        markeredgecolor="white",
        label="start and budget",
    )
    top = ax.get_ylim()[1]
    ax.fill_between(cut.grid, least[0], top, color=PLAN, alpha=0.1, linewidth=0)
    ax.set_ylim(top=top)
    label(ax, name, "budget")
    legend(ax)
    caption = "A budget on or above a date's curve can be met from that state; the shading is for today."
    return picture(figure, f"{caption} Curves stop where training paths did.{others_fixed(found)}")


def others_fixed(found: Evaluation) -> str:
    several = len(found.state_names) > 1
    return " This is the state that matters most here; the others are on their median path." * several
