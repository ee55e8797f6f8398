"""The figures over time: the policy, the fans of paths, and the course of training."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes

from socc.tasks.report.decision_figures import others_fixed
from socc.tasks.report.drawing import FAINT, INK, PLAN, Picture, label, panels, picture
from socc_models.dynamics.estimate import Array
from socc_models.evaluation import Evaluation
from socc_models.evaluation.trace import MEDIAN
from socc_models.solution import plots

Histories = Mapping[str, Sequence[tuple[int, float]]]

MOST_CONTROLS, MOST_STATES = 3, 5


def leading_controls(weights: Array) -> list[int]:
    """Those of the greatest weight, in the problem's order."""
    return sorted(np.argsort(-weights, kind="stable")[:MOST_CONTROLS].tolist())


def leading_states(found: Evaluation) -> list[int]:
    """The policy map's state, and then the first others."""
    first = found.policy_map.state
    return sorted([first, *(i for i in range(len(found.state_names)) if i != first)][:MOST_STATES])


def policy_map(found: Evaluation) -> Picture:
    cut, fans = found.policy_map, found.fans
    shown = leading_controls(np.nansum(np.abs(np.diff(cut.values, axis=1)), (0, 1), dtype=np.float64))
    figure, axes = panels(len(shown), 3.6 if len(shown) == 1 else 3.1)
    times, band = np.append(cut.times, fans.times[-1]), fans.states[:, [1, -2], cut.state]
    half_cell = (cut.grid[1] - cut.grid[0]) / 2 or 0.5
    heights = np.linspace(cut.grid[0] - half_cell, cut.grid[-1] + half_cell, len(cut.grid) + 1)
    for ax, control in zip(axes, shown, strict=True):
        ax.grid(False)
        mesh = ax.pcolormesh(times, heights, cut.values[..., control].T, cmap="YlGnBu")
        ax.plot(fans.times, band, color="white", gapcolor=INK, linewidth=1.1, linestyle="--")
        bar = figure.colorbar(mesh, ax=ax, pad=0.02)
        bar.ax.tick_params(colors=FAINT, labelsize=8.5)
        bar.ax.spines[:].set_visible(False)
        label(ax, "time", found.state_names[cut.state] if ax is axes[0] else "", found.control_names[control])
    caption = "The control at each date and state. At each date 90 % of paths lie between the dashed lines; "
    caption += f"blank areas were not trained on.{others_fixed(found)}"
    return picture(figure, caption + which_controls(found, "most responsive"))


def fans(found: Evaluation) -> Picture:
    paths, states = found.fans, leading_states(found)
    controls = leading_controls(np.abs(paths.controls).mean((0, 1)))
    count = 1 + len(states) + len(controls)
    figure, axes = panels(count, 2.6, columns=2 if count == 4 else 3)
    free = iter(axes)
    for state in states:
        fan(next(free), paths.times, paths.states[..., state], found.state_names[state])
    fan(next(free), paths.times, paths.remaining, "remaining budget")
    for control in controls:
        # A control holds from its date until the next.
        held = paths.controls[..., control].repeat(2, 0)
        fan(next(free), paths.times.repeat(2)[1:-1], held, f"control: {found.control_names[control]}")
    caption = "The median, with the middle 50 % and 90 % of paths. The remaining budget may rise as well as "
    caption += "fall: the limit binds on average, not on each path."
    if len(states) < len(found.state_names):
        caption += f" It shows {len(states)} of {len(found.state_names)} states."
    return picture(figure, caption + which_controls(found, "largest"))


def fan(ax: Axes, times: Array, quantiles: Array, name: str) -> None:
    plots.fan(ax, times, quantiles[:, MEDIAN - 2 : MEDIAN + 3], PLAN)
    label(ax, "time", title=name)


def which_controls(found: Evaluation, kind: str) -> str:
    total = len(found.control_names)
    return f" The {MOST_CONTROLS} {kind} of {total} controls are drawn." if total > MOST_CONTROLS else ""


def training(histories: Histories) -> Picture | None:
    curves = {name: np.array(history) for name, history in histories.items() if len(history)}
    if not curves:
        return None
    figure, axes = panels(len(curves), 2.2, columns=5)
    for ax, (name, curve) in zip(axes, curves.items(), strict=True):
        ax.plot(curve[:, 0], curve[:, 1], ".-" if len(curve) < 10 else "-", color=PLAN, linewidth=1.2)
        ax.locator_params("x", nbins=3)
        if ax is not axes[0]:
            ax.sharey(axes[0])
            ax.tick_params(which="both", labelleft=False)
        label(ax, "iteration", "loss" * (ax is axes[0]), name)
    if all((curve[:, 1] > 0).all() for curve in curves.values()):
        axes[0].set_yscale("log")
    caption = "Each stage's loss. Sampling noise puts a floor under it, so the checks above say more."
    return picture(figure, caption)
