"""A confusion matrix as a picture."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from numpy.typing import NDArray

from forage.figures.style import INK, as_png, short_name

_MOST_CLASSES_WITH_NUMBERS = 20


@as_png
def confusion_figure(
    classes: Sequence[str],
    counts: NDArray[np.int64],
    *,
    rows: str = "labelled as",
    columns: str = "mapped as",
    title: str = "Where each class's pixels went",
) -> Figure:
    """Draw pixel counts, shaded by their share of the row: else ground would outshine every species."""
    totals = counts.sum(axis=1, keepdims=True)
    shares = counts / np.maximum(totals, 1)
    side_in = min(3.4 + 0.62 * len(classes), 18)
    figure = Figure(figsize=(side_in + 0.4, side_in))
    axes = figure.subplots()
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)

    names = [short_name(name) for name in classes]
    axes.set_xticks(range(len(names)), names, rotation=35, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel=columns, ylabel=rows)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    figure.suptitle(title, fontweight="bold")

    if len(classes) <= _MOST_CLASSES_WITH_NUMBERS:
        brief = EngFormatter(sep="", useMathText=False, usetex=False)
        for (row, column), count in np.ndenumerate(counts):
            part = shares[row, column]
            text = f"{part:.1%}\n{brief(float(f'{count:.3g}'))} px" if count else "·"
            axes.text(
                column, row, text, ha="center", va="center", size=8, color="white" if part > 0.55 else INK
            )
    return figure
