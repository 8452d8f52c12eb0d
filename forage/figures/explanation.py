"""One picture of why a model gave a pixel its class."""

from collections.abc import Mapping, Sequence
from textwrap import fill

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm, LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.path import Path
from numpy.typing import NDArray

from forage.figures.style import ACCENT, INK, as_png

_AGAINST = "#d1600f"
_EVIDENCE = LinearSegmentedColormap.from_list("evidence", [_AGAINST, "white", ACCENT])
_SIGHTS = Path(
    [(x * reach, y * reach) for x, y in ((1, 0), (0, 1), (-1, 0), (0, -1)) for reach in (0.45, 1)],
    [Path.MOVETO, Path.LINETO] * 4,
)


@as_png
def explanation_figure(
    sentences: Sequence[str],
    photo: NDArray[np.uint8],
    at: tuple[int, int],
    plant: NDArray[np.bool_],
    segments: NDArray[np.intp],
    weights: NDArray[np.float64],
    bars: Mapping[str, Mapping[str, float]],
) -> Figure:
    """The photo, the `weights` of its `segments`, and a panel for each of `bars`. `at` is x, y."""
    text = "\n".join(fill(sentence, 125) for sentence in sentences)
    figure = Figure(figsize=(10, 5 + 1.7 * len(bars) + 0.2 * text.count("\n")))
    figure.suptitle(text, x=0.01, ha="left", fontsize=11)
    rows = figure.add_gridspec(1 + bool(bars), height_ratios=[4.4, 0.3 + 1.7 * len(bars)][: 1 + bool(bars)])

    pictures = figure.add_subfigure(rows[0])
    seen, weighed = pictures.subplots(1, 2)
    seen.imshow(photo)
    seen.set_title("What the model saw")
    weighed.imshow(photo.mean(axis=2), cmap="gray", vmin=0, vmax=255)
    scale = CenteredNorm(halfrange=max(np.abs(weights).max(), 0.1))
    shown = weighed.imshow(weights[segments], cmap=_EVIDENCE, norm=scale, alpha=0.7, interpolation="nearest")
    weighed.set_title("Which parts mattered")
    pictures.colorbar(shown, ax=weighed, shrink=0.8, label="against   ←   log odds   →   for")
    for axes, ink in ((seen, "magenta"), (weighed, INK)):
        if plant.any() and not plant.all():
            axes.contour(plant, [0.5], colors=ink, linewidths=0.8)
        axes.plot(*at, marker=_SIGHTS, markersize=44, color=ink, fillstyle="none", markeredgewidth=1.5)
        axes.set_axis_off()

    if bars:
        panels = figure.add_subfigure(rows[1]).subplots(len(bars), sharex=True, squeeze=False)[:, 0]
        for axes, (title, values) in zip(panels, bars.items(), strict=True):
            _signed_bars(axes, title, values)
        panels[-1].set_xlabel("log odds added to the answer")
    return figure


def _signed_bars(axes: Axes, title: str, values: Mapping[str, float]) -> None:
    names = sorted(values, key=lambda name: values[name])
    lengths = [values[name] for name in names]
    axes.barh(names, lengths, color=[ACCENT if length > 0 else _AGAINST for length in lengths])
    axes.axvline(0, color=INK, linewidth=0.8)
    axes.set_title(title)
