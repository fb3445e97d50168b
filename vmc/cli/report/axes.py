"""What all the report's plots share. They are shown as images, so no text in them can run."""

import io
from typing import NamedTuple, cast

from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's colours, which the colour-blind can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_MOST_IN_A_LEGEND = 10


class Plot(NamedTuple):
    """A figure and its title."""

    title: str
    svg: bytes


def colour(index: int) -> str:
    """Return the colour of a run, or of a curve."""
    return _COLOURS[index % len(_COLOURS)]


def plain(text: object) -> str:
    """Return a user's text for a label, in which matplotlib would read dollars as markup."""
    return str(text).replace("$", r"\$")


def new_axes(x_label: str, y_label: str) -> Axes:
    """Return the axes of a new figure."""
    axes = Figure(figsize=(5.2, 3.4), layout="constrained").subplots()
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.ticklabel_format(useOffset=False)
    return axes


def add_legend(axes: Axes, n_curves: int) -> None:
    """Name the curves, if there are several and not too many."""
    if 1 < n_curves <= _MOST_IN_A_LEGEND:
        axes.legend(frameon=False, fontsize="small")


def as_plot(title: str, axes: Axes) -> Plot:
    """Return the figure as SVG."""
    buffer = io.BytesIO()
    cast(Figure, axes.figure).savefig(buffer, format="svg", metadata={"Date": None})
    return Plot(title, buffer.getvalue())
