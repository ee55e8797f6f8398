"""The plot of error against time."""

from __future__ import annotations

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from benchmarks.speed.bench import Curves

COLOURS = {"socc": "#1f5fa8", "Cooper": "#c8641e"}
FLOOR = 1e-3  # the judge's noise can take an error below 0, which a logarithmic axis cannot show


def draw(curves: Curves, path: Path) -> None:
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    panels = figure.subplots(1, len(curves), sharex=True, sharey=True, squeeze=False)[0]
    for axes, (problem, methods) in zip(panels, curves.items(), strict=True):
        for method, points in methods.items():
            seconds, errors = zip(*((time, max(error, FLOOR)) for time, error in points), strict=True)
            label = "socc: quick, standard" if method == "socc" else f"{method}: 20 x the time of one point"
            axes.loglog(seconds, errors, "o-", color=COLOURS[method], label=label)
        axes.set(title=problem, xlabel="seconds for 10 budgets at 2 starts")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_locator=NullLocator())
            axis.set_major_formatter("{x:g}")
        axes.grid(alpha=0.3, linewidth=0.5)
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("gap plus overspend, % of the spans")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(path, dpi=130)
