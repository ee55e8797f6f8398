"""Quick figures for a notebook. They are matplotlib's own, so a caller can restyle or save them."""

from __future__ import annotations

from collections.abc import Sequence
from io import BytesIO

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from socc_models.dynamics.estimate import Array, as_array
from socc_models.dynamics.rollout import Paths

MOST_PANELS = 4  # of states, and of controls


class Plot(Figure):
    def _repr_png_(self) -> bytes:
        """So that a notebook shows it without pyplot."""
        self.savefig(image := BytesIO(), format="png")
        return image.getvalue()


def panels(count: int) -> tuple[Plot, list[Axes]]:
    columns, rows = min(count, 3), -(-count // 3)
    figure = Plot(figsize=(4 * columns, 3 * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, place + 1) for place in range(count)]


def frontier_figure(curves: dict[str, Array], marks: dict[str, tuple[float, float]]) -> Plot:
    """Each limit has a curve of (reward, cost), (points, 2), and perhaps a plan's point to mark."""
    figure, axes = panels(len(curves))
    for ax, (name, curve) in zip(axes, curves.items(), strict=True):
        ax.plot(curve[:, 1], curve[:, 0], "o-", markersize=4)
        if name in marks:
            ax.plot(*marks[name][::-1], "k*", markersize=13, label="the plan")
            ax.legend(frameon=False)
        ax.set_xlabel(name, parse_math=False)
        ax.set_ylabel("expected reward")
    return figure


def paths_figure(paths: Paths, states: Sequence[str], controls: Sequence[str]) -> Plot:
    """The first few states, and the largest few controls."""
    times, largest = as_array(paths.times), paths.controls.abs().mean((0, 1)).argsort(descending=True)
    shown = [(name, times, paths.states[..., i]) for i, name in enumerate(states[:MOST_PANELS])]
    for i in sorted(largest[:MOST_PANELS].tolist()):  # a control holds from its date until the next
        shown.append((controls[i], times.repeat(2)[1:-1], paths.controls[..., i].repeat_interleave(2, 1)))
    figure, axes = panels(len(shown))
    for ax, (name, when, values) in zip(axes, shown, strict=True):
        fan(ax, when, np.quantile(as_array(values), [0.05, 0.25, 0.5, 0.75, 0.95], 0).T, "C0")
        ax.set_title(name, parse_math=False)
    return figure


def fan(ax: Axes, times: Array, quantiles: Array, color: str) -> None:
    """The median and two bands round it, from five quantiles at each time."""
    for band, opacity in (((0, 4), 0.14), ((1, 3), 0.24)):
        ax.fill_between(times, *quantiles.T[list(band)], color=color, alpha=opacity, linewidth=0)
    ax.plot(times, quantiles[:, 2], color=color, linewidth=1.5)
    ax.set_xlim(times[0], times[-1])
    ax.set_xlabel("time")
