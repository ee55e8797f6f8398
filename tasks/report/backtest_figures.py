"""A backtest's figures: what each strategy was worth, and what the plan held."""

from itertools import chain, cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.ticker import PercentFormatter

from socc.tasks.report.drawing import CONSTANT, FAINT, PLAN, Picture, label, legend_beside, panels, picture
from socc_models import backtest
from socc_models.backtest import Backtest
from socc_models.backtest.performance import drawdowns

OTHERS = ("#8a939e", "#1b7a43", "#7b4fa3", "#1a9ba8", "#8c564b", "#c2478f")
MOST_CONTROLS = 12


def values(found: Backtest) -> Picture:
    figure, (above, below) = panels(2, 2.8, columns=1)
    lines = {}
    for name, colour in zip(found.names, chain([PLAN, CONSTANT], cycle(OTHERS)), strict=False):
        own, is_plan = found.values(name), name == backtest.PLAN
        days, worth = np.array(list(own), "datetime64[D]"), np.array(list(own.values()))
        style: dict[str, Any] = {"color": colour, "linewidth": 1.5 if is_plan else 1.0, "zorder": 2 + is_plan}
        (lines[name],) = above.plot(days, worth, **style)
        below.plot(days, -drawdowns(worth), **style)
    below.yaxis.set_major_formatter(PercentFormatter(1))
    for ax, title in ((above, "value of one unit"), (below, "drawdown")):
        _over_mandates(ax, found)
        label(ax, title=title)
    legend_beside(above, lines)
    return picture(
        figure, "After trading costs, on every date with prices. Dotted lines mark each new mandate."
    )


def controls(found: Backtest) -> Picture:
    names, end = found.desk.control_names, found.mandates[-1].period.end
    decided = {name: found.decisions(name) for name in (backtest.PLAN, backtest.BEST_CONSTANT)}
    held = {name: np.array([control for _, control in own]) for name, own in decided.items()}
    sizes = np.abs(np.concatenate(list(held.values()))).max(0)
    shown = sorted(np.argsort(-sizes, kind="stable")[:MOST_CONTROLS].tolist())
    edges = np.array([*(day for day, _ in decided[backtest.PLAN]), end], "datetime64[D]")
    figure, axes = panels(len(shown), 2.0)
    for ax, control in zip(axes, shown, strict=True):
        for (name, own), colour, width in zip(held.items(), (PLAN, CONSTANT), (2.0, 1.0), strict=True):
            ax.plot(
                edges.repeat(2)[1:-1], own[:, control].repeat(2), color=colour, linewidth=width, label=name
            )
        if ax is not axes[0]:
            ax.sharey(axes[0])
        ax.update_datalim([(ax.get_xlim()[0], 0)])
        _over_mandates(ax, found, ticks=5)
        label(ax, title=names[control])
    caption = "The weights after each trade: the plan's in blue, and the best constant mix's in orange."
    if len(shown) < len(names):
        caption += f" The {len(shown)} largest of {len(names)} are drawn."
    return picture(figure, caption)


def _over_mandates(ax: Axes, found: Backtest, ticks: int = 10) -> None:
    ax.xaxis.set_major_locator(locator := AutoDateLocator(minticks=2, maxticks=ticks))
    ax.xaxis.set_major_formatter(ConciseDateFormatter(locator, show_offset=False))
    ax.grid(False, axis="x")
    for mandate in found.mandates[1:]:
        ax.axvline(date2num(mandate.period.start), color=FAINT, linewidth=0.6, linestyle=":")
