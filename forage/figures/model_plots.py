"""The pictures of an audit, an explanation and a fine-tuning."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from textwrap import fill

import cv2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm, LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.path import Path
from matplotlib.patheffects import withStroke
from matplotlib.ticker import PercentFormatter
from numpy.typing import NDArray
from rasterio.windows import Window

from forage.figures.previews import encode_jpeg
from forage.figures.style import ACCENT, FAINT, INK, add_legend, as_png, short_name
from forage.geo.grid import centre_of, paste

Series = Sequence[float]

_NO_IMAGERY = np.uint8(235)
_MARKERS = "os^Dv<>ph*"


def close_up(
    rgb: NDArray[np.uint8],
    valid: NDArray[np.bool_],
    window: Window,
    mask: NDArray[np.bool_],
    *,
    side_px: int,
    shown_px: int,
) -> bytes:
    """A square JPEG of a (height, width, 3) picture around `window`, with that window's `mask` outlined."""
    column, row = centre_of(window)
    square = Window(column - side_px // 2, row - side_px // 2, side_px, side_px)
    whole = Window(0, 0, *valid.shape[::-1])
    planes = np.zeros((5, side_px, side_px), np.uint8)
    paste(np.moveaxis(rgb, 2, 0), whole, planes[:3], square)
    paste(valid, whole, planes[3], square)
    paste(mask * np.uint8(255), window, planes[4], square)

    how = cv2.INTER_AREA if side_px > shown_px else cv2.INTER_CUBIC
    rgb = cv2.merge(list(np.where(planes[3], planes[:3], _NO_IMAGERY)))
    photo, inside = (cv2.resize(each, (shown_px, shown_px), interpolation=how) for each in (rgb, planes[4]))
    # The line runs a little outside the mask, so that it hides none of it, and shows on any colour.
    around = cv2.dilate((inside > 100).view(np.uint8), np.ones((7, 7), np.uint8))
    outlines = cv2.findContours(around, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]
    cv2.drawContours(photo, outlines, -1, (0, 0, 0), 3)
    cv2.drawContours(photo, outlines, -1, (255, 255, 255), 1, cv2.LINE_AA)
    return encode_jpeg(np.asarray(photo, np.uint8), 85)


@as_png
def curves_figure(
    species: str,
    recall_precision: tuple[Series, Series],
    as_mapped: tuple[float | None, float | None],
    calibration: tuple[Series, Series, Series],
) -> Figure:
    """One species. `calibration` has each bin's probability, share that came true, and pixels."""
    figure = Figure(figsize=(6.4, 3.3))
    figure.suptitle(short_name(species, 60), fontweight="bold", x=0.01, ha="left")
    trade, honesty = figure.subplots(1, 2, subplot_kw={"xlim": (0, 1.02), "ylim": (0, 1.02)})
    trade.plot(*recall_precision, color=ACCENT)
    if None not in as_mapped:
        trade.plot(*np.array(as_mapped), "o", color=INK, clip_on=False)
    trade.set(xlabel="recall: share that is found", ylabel="precision: share that is right")

    promised, found, pixels = calibration
    honesty.plot([0, 1], [0, 1], ":", color=FAINT)
    honesty.scatter(promised, found, 2 + 150 * np.divide(pixels, max(pixels)) ** 0.3, ACCENT, clip_on=False)
    honesty.set(xlabel="probability given", ylabel="share that came true")
    return figure


@as_png
def learning_figure(
    shares: Series, species_iou: Mapping[str, Series], fold_mean_iou: Sequence[Series]
) -> Figure:
    figure = Figure(figsize=(10, 3.4))
    species, folds = figure.subplots(1, 2, sharey=True)
    markers = cycle(_MARKERS)
    lines = [species.plot(shares, scores, marker=next(markers))[0] for scores in species_iou.values()]
    species.legend(lines, map(short_name, species_iou), loc="upper left", bbox_to_anchor=(1, 1))
    for scores in fold_mean_iou:
        folds.plot(shares, scores, "o-", color=FAINT)
    species.set(title="Each species", ylabel="overlap with held-out labels", ylim=(0, 1))
    species.yaxis.set_major_formatter(PercentFormatter(1))
    folds.set(title="Each fold")
    for axes in (folds, species):
        axes.set(xscale="log", xlabel="share of the labels")
        axes.set_xticks(shares, [f"{share:.0%}" for share in shares])
        axes.minorticks_off()
    return figure


@as_png
def importance_figure(title: str, parts: Mapping[str, Mapping[str, Series]]) -> Figure:
    """A panel of bars for each of `parts`. A bar is the mean of its values, which are shown as dots."""
    heights = [len(bars) for bars in parts.values()]
    figure = Figure(figsize=(6.4, 1.4 + 0.3 * sum(heights)))
    figure.suptitle(title, fontweight="bold", x=0.01, ha="left")
    panels = figure.subplots(len(parts), sharex=True, height_ratios=heights, squeeze=False)[:, 0]
    for axes, (name, bars) in zip(panels, parts.items(), strict=True):
        axes.barh(list(bars), [np.mean(values) for values in bars.values()], color=ACCENT)
        for row, values in enumerate(bars.values()):
            axes.plot(values, [row] * len(values), ".", color=INK, markersize=4)
        axes.set_title(name, fontweight="normal", fontsize=9)
        axes.invert_yaxis()
    panels[-1].set_xlabel("average precision lost")
    return figure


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
    rimmed = [withStroke(linewidth=3, foreground="white")]
    for axes in (seen, weighed):
        if plant.any() and not plant.all():
            axes.contour(plant, [0.5], colors=INK, linewidths=0.8).set_path_effects(rimmed)
        axes.plot(*at, marker=_SIGHTS, markersize=44, color=INK, fillstyle="none", path_effects=rimmed)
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


@as_png
def fine_tuning_figure(checkpoints: Sequence[Sequence[float | None]]) -> Figure:
    """Each has its minutes, steps, training loss and IoU, and held-out loss and IoU or None."""
    minutes, _, *scores = np.array(checkpoints, np.float64).reshape(-1, 6).T
    held = ~np.isnan(scores[2])
    figure = Figure(figsize=(7, 3.2))
    for axes, title, training, held_out in zip(
        figure.subplots(1, 2), ("Loss", "Mean IoU"), scores[:2], scores[2:], strict=True
    ):
        lines = [
            *axes.plot(minutes[held], held_out[held], "o-", color=ACCENT),
            *axes.plot(minutes[held], training[held], "o-", color=FAINT),
            *axes.plot(minutes[~held], training[~held], "o--", color=FAINT, markerfacecolor="white"),
        ]
        axes.update_datalim([(0, 0)])
        axes.set(title=title, xlabel="minutes", xlim=(0, None), ylim=(0, None))
    add_legend(figure, lines, ["held-out labels", "training labels", "then all the labels"])
    return figure
