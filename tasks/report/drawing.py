"""What the figures share: colours, axes, labels that stay text, and the way into the page."""

from __future__ import annotations

import base64
import io
import warnings
from collections.abc import Mapping
from dataclasses import dataclass

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

PLAN, CONSTANT, LIMIT, INK, FAINT = "#1f5fa8", "#d97b12", "#b3261e", "#1d2530", "#66707d"
WIDTH = 9.0  # inches
LONGEST_LABEL = 44


@dataclass(frozen=True)
class Picture:
    source: str
    """A data address."""
    caption: str


def panels(count: int, height: float, columns: int = 3, width: float = WIDTH) -> tuple[Figure, list[Axes]]:
    """`count` axes, in rows that are each `height` inches high."""
    rows = -(-count // columns)
    figure = Figure(figsize=(width, height * rows), layout="constrained")
    axes = [figure.add_subplot(rows, min(count, columns), place + 1) for place in range(count)]
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
        ax.spines[["left", "bottom"]].set_color("#c3c9d1")
        ax.tick_params(colors=FAINT, labelsize=8.5, length=3)
        ax.ticklabel_format(useOffset=False, scilimits=(-4, 6))
        ax.locator_params(nbins=7 if count == 1 else 5)
        ax.grid(color="#eceff3", linewidth=0.8)
        ax.set_axisbelow(True)
    return figure, axes


def label(ax: Axes, x: str = "", y: str = "", title: str = "") -> None:
    """Users' names enter a figure shortened, and are never read as mathematics."""
    ax.set_xlabel(shortened(x), color=INK, fontsize=9.5, parse_math=False)
    ax.set_ylabel(shortened(y), color=INK, fontsize=9.5, parse_math=False)
    ax.set_title(shortened(title, 32), color=INK, fontsize=10, loc="left", parse_math=False)


def shortened(text: str, longest: int = LONGEST_LABEL) -> str:
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    return text if len(text) <= longest else text[: longest - 1] + "…"


def legend(ax: Axes) -> None:
    ax.legend(frameon=False, fontsize=9, labelcolor=INK)


def legend_beside(ax: Axes, lines: Mapping[str, Artist]) -> None:
    """For lines that users have named."""
    names = [shortened(name, 24) for name in lines]
    key = ax.legend(
        lines.values(),
        names,
        frameon=False,
        fontsize=9,
        labelcolor=INK,
        loc="upper left",
        bbox_to_anchor=(1, 1),
    )
    for text in key.get_texts():
        text.set_parse_math(False)


def picture(figure: Figure, caption: str) -> Picture:
    """As a PNG, which every viewer shows alike, MLflow's included."""
    image = io.BytesIO()
    with warnings.catch_warnings():
        # A name in a script that the font lacks is drawn as boxes; the page's text still has it right.
        warnings.filterwarnings("ignore", "Glyph .* missing from font|Matplotlib currently does not support")
        figure.savefig(image, format="png", dpi=170, metadata={"Software": None})
    return Picture("data:image/png;base64," + base64.b64encode(image.getvalue()).decode(), caption)
