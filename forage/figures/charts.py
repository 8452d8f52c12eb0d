"""Figures of area, counts, seasons and patches, at print resolution."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.dates import DateFormatter
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator, NullFormatter
from numpy.typing import NDArray

from forage.classes import Colour
from forage.figures.style import (
    FAINT,
    INK,
    add_legend,
    as_png,
    legend_height_in,
    on_paper,
    print_figure,
    short_name,
)

UNITS = {"m2": "m²", "px": "pixels"}
MOST_BARS = 60
_UNKNOWN = "#b5b5b5"
_GAP: dict[str, Any] = {"color": "#e9e4d4", "linewidth": 0, "zorder": 0}
_DOUBT = "#b3261e"
_HATCHED: dict[str, Any] = {
    "facecolor": "none",
    "edgecolor": _DOUBT,
    "hatch": "///",
    "linewidth": 0,
    "alpha": 0.45,
}
_OVER_THE_EDGE = {"clip_on": False, "in_layout": False}
_DOUBTFUL = "doubtful: unlike training"
_MOST_DATED_TICKS = 9
_ROOMY_BARS = 8
_MOST_ACROSS = 3
_PAGE_HEIGHT_IN = 8
_MOST_VECTOR_DOTS = 2000


class Panel(NamedTuple):
    """Amounts by species, for each of a figure's places or dates.

    Attributes
    ----------
    values
        (places, species). NaN is unknown.
    limits
        (2, places, species) the 95% intervals, or NaN.
    """

    title: str
    axis: str
    species: Sequence[str]
    values: NDArray[np.float64]
    limits: NDArray[np.float64]


class SeasonPanel(NamedTuple):
    """A `Panel` by date, with whether each flight is `doubtful` or in a `gap`, and each value is `faint`."""

    site: str
    amounts: Panel
    dates: Sequence[str]
    doubtful: NDArray[np.bool_]
    gap: NDArray[np.bool_]
    faint: NDArray[np.bool_]


def bar_figure(
    places: Sequence[str],
    panels: Sequence[Panel],
    notes: Sequence[str],
    doubtful: NDArray[np.bool_],
    colours: Mapping[str, Colour],
) -> Figure:
    """A bar a place in each panel, stacked by species. A bar of one species has its interval."""
    panel_in = 1.25 + (0.25 if len(places) <= _ROOMY_BARS else 0.17) * len(places)
    # Panels get narrower rather than run off the page.
    fitting = math.ceil(len(panels) / max(_PAGE_HEIGHT_IN // panel_in, 1))
    across = min(len(panels), max(2, fitting), _MOST_ACROSS)
    down = math.ceil(len(panels) / across)
    figure = print_figure(0.2 + down * panel_in + legend_height_in(len(colours) + 2))
    grid = figure.subplots(down, across, squeeze=False, sharey=True)
    rows = np.arange(len(places))
    labels = [short_name(place, 40) for place in places]
    beside = max(map(len, labels)) + max(map(len, notes), default=0)
    title_length = max(12, round((66 - 0.7 * beside) / across))
    for axes, panel in zip(grid.ravel(), panels, strict=False):
        widths = np.nan_to_num(panel.values.T)
        for name, width, right in zip(panel.species, widths, widths.cumsum(axis=0), strict=True):
            axes.barh(rows, width, 0.7, left=right - width, color=on_paper(colours[name]))
        axes.hlines(rows, *np.fmax.reduce(panel.limits, axis=2), INK, linewidth=1.2)
        for row in rows[doubtful]:
            axes.axhspan(row - 0.45, row + 0.45, **_HATCHED)
        title = textwrap.fill(short_name(panel.title, 64), title_length, max_lines=2, placeholder="…")
        axes.set(title=title, xlabel=panel.axis, ylim=(len(places) - 0.4, -0.6))
        axes.set_yticks(rows, labels, fontsize=9)
        axes.locator_params("x", nbins=8 // across)
        if (widths < 0).any() or (panel.limits < 0).any():
            axes.axvline(0, color=FAINT, linewidth=0.8)
        else:
            axes.set_xlim(left=0)
    for axes in grid.ravel()[len(panels) :]:
        axes.set_axis_off()
    for axes in grid[:, -1]:
        for row, note in enumerate(notes if axes.axison else ()):
            colour = _DOUBT if doubtful[row] else INK
            axes.text(
                1.02, row, note, transform=axes.get_yaxis_transform(), va="center", size=8, color=colour
            )
    key: dict[str, Any] = {name: Patch(color=on_paper(colour)) for name, colour in colours.items()}
    if any(np.isfinite(panel.limits).any() for panel in panels):
        key["95% interval"] = Line2D([], [], color=INK, linewidth=1.2)
    if doubtful.any():
        key[_DOUBTFUL] = Patch(**_HATCHED)
    add_legend(figure, list(key.values()), list(key))
    return figure


def spread_figure(
    panels: Sequence[Panel], doubtful: NDArray[np.bool_], colours: Mapping[str, Colour]
) -> Figure:
    """For more places than bars can show: a dot each, and box plots of those that aren't doubtful."""
    figure = print_figure(sum(1.3 + 0.4 * len(panel.species) for panel in panels))
    offsets = np.random.default_rng(0).uniform(-0.3, 0.3, len(doubtful))
    look: dict[str, Any] = {"ms": 3, "rasterized": len(doubtful) > _MOST_VECTOR_DOTS}
    for axes, panel in zip(figure.subplots(len(panels), squeeze=False)[:, 0], panels, strict=True):
        for row, (name, values) in enumerate(zip(panel.species, panel.values.T, strict=True)):
            trusted = ~doubtful & ~np.isnan(values)
            axes.plot(
                values[trusted], row + offsets[trusted], ".", alpha=0.5, color=on_paper(colours[name]), **look
            )
            axes.plot(values[doubtful], row + offsets[doubtful], "x", color=_DOUBT, **look)
            axes.boxplot(
                values[trusted],
                positions=[row],
                widths=0.6,
                orientation="horizontal",
                showfliers=False,
                medianprops={"color": INK},
                zorder=3,
            )
        axes.set_yticks(range(len(panel.species)), list(map(short_name, panel.species)))
        crosses = f"; crosses are the {doubtful.sum():,} doubtful ones" if doubtful.any() else ""
        axes.set(xlabel=panel.axis, title=f"{len(doubtful):,} places{crosses}")
        axes.invert_yaxis()
    return figure


def cover_raster_figure(
    title: str, percent: NDArray[np.float32], species: Sequence[str], cell_m: float, doubtful: bool
) -> Figure:
    """A panel a species, from (species, rows, columns) cover, all on one scale. Unknown cells are grey."""
    height, width = percent.shape[1:]
    across = min(len(species), 2 if len(species) <= 4 else 3)
    down = math.ceil(len(species) / across)
    figure = print_figure(0.8 + down * (0.45 + 5.4 / across * np.clip(height / width, 0.2, 1.2)))
    panels = figure.subplots(down, across, squeeze=False, sharex=True, sharey=True).ravel()
    shades = colormaps["RdPu"].with_extremes(bad=_UNKNOWN)
    most = np.nanmax(percent, initial=1)
    for axes, cover, name in zip(panels, percent, species, strict=False):
        extent = 0, width * cell_m, 0, height * cell_m
        image = axes.imshow(cover, shades, vmin=0, vmax=most, extent=extent, interpolation="nearest")
        axes.set_title(short_name(name, 72 // across), fontsize=9)
    for axes in panels[len(species) :]:
        axes.set_axis_off()
    figure.colorbar(image, ax=panels, label="Cover, unadjusted (%)", shrink=0.8, aspect=30)
    figure.suptitle(
        f"{short_name(title, 50)}, cells of {cell_m:.3g} m", x=0.02, ha="left", weight="bold", size=11
    )
    doubt = ". Doubtful: much of this flight is unlike the training data" if doubtful else ""
    figure.supxlabel(f"Metres; grey is unknown{doubt}", size=9, color=_DOUBT if doubtful else FAINT)
    return figure


@as_png
def patch_figure(
    species: NDArray[np.object_],
    area: NDArray[np.float64],
    nearest: NDArray[np.float64],
    colours: Mapping[str, Colour],
    unit: str,
) -> Figure:
    """For each species, how its bloom is spread over patch sizes, and how far apart its patches are."""
    figure = print_figure(3 + legend_height_in(len(colours)))
    sizes, gaps = figure.subplots(1, 2)
    lines, names = [], []
    for name, colour in colours.items():
        if not (chosen := species == name).any():
            continue
        lines.append(sizes.ecdf(area[chosen], weights=area[chosen], color=on_paper(colour)))
        names.append(f"{short_name(name, 22)} ({chosen.sum():,})")
        if chosen.sum() > 1:
            gaps.ecdf(nearest[chosen], color=on_paper(colour))
    sizes.set(xscale="log", xlabel=f"Patch area ({UNITS[unit]})", ylabel="Cumulative share of bloom")
    gaps.set(
        xscale="log",
        xlabel=f"Gap to the nearest of its kind ({UNITS[unit].rstrip('²')})",
        ylabel="Cumulative share of patches",
    )
    for axes in (sizes, gaps):
        low, high = axes.get_xlim()
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 150 * low else (1,)))
        # The default labels are formulas, which the style turns off.
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(NullFormatter())
    add_legend(figure, lines, names)
    return figure


def season_figure(panels: Sequence[SeasonPanel], colours: Mapping[str, Colour]) -> Figure:
    """A line a species in each panel. An unknown amount breaks the line, and a doubtful one is off it."""
    figure = print_figure(0.3 + 2.3 * len(panels) + legend_height_in(len(colours) + 3))
    first_of_axis: dict[tuple[str, str], Axes] = {}
    for axes, panel in zip(figure.subplots(len(panels), squeeze=False)[:, 0], panels, strict=True):
        amounts = panel.amounts
        dates = pd.to_datetime(list(panel.dates))
        for column, name in enumerate(amounts.species):
            values = amounts.values[:, column]
            faint = panel.faint[:, column] & ~panel.doubtful
            look: dict[str, Any] = {"color": on_paper(colours[name]), "ms": 5, **_OVER_THE_EDGE}
            axes.plot(dates, np.where(panel.doubtful, np.nan, values), "o-", **look)
            axes.plot(dates[faint], values[faint], "o", mfc="white", **look)
            axes.plot(dates[panel.doubtful], values[panel.doubtful], "x", **look)
            axes.vlines(dates, *amounts.limits[:, :, column], look["color"], linewidth=1)
        _mark_flights(axes, pd.Series(dates), panel)
        axes.set(title=short_name(amounts.title, 64), ylabel=amounts.axis)
        # A site's seasons share a scale, so that they can be compared.
        if (first := first_of_axis.setdefault((panel.site, amounts.axis), axes)) is not axes:
            axes.sharey(first)
    for axes in first_of_axis.values():
        axes.autoscale(axis="y")
        axes.set_ylim(bottom=0)
    key: dict[str, Any] = {
        name: Line2D([], [], color=on_paper(colour), marker="o", ms=5) for name, colour in colours.items()
    }
    if any(panel.faint.any() for panel in panels):
        key["faint evidence only"] = Line2D([], [], color=INK, marker="o", mfc="white", ms=5, linewidth=0)
    if any(panel.gap.any() for panel in panels):
        key["gap in supply"] = Patch(**_GAP)
    if any(panel.doubtful.any() for panel in panels):
        key[_DOUBTFUL] = Patch(**_HATCHED)
    add_legend(figure, list(key.values()), list(key))
    return figure


def _mark_flights(axes: Axes, dates: pd.Series, panel: SeasonPanel) -> None:
    """Date the axis, and shade each gap and doubtful flight halfway to the flights on either side."""
    starts, ends = (dates + (dates.shift(step).fillna(dates) - dates) / 2 for step in (1, -1))
    for chosen, look in ((panel.gap, _GAP), (panel.doubtful, _HATCHED)):
        for start, end in zip(starts[chosen], ends[chosen], strict=True):
            axes.axvspan(start, end, **look)
    if len(dates) == 1 or dates.diff().min() * _MOST_DATED_TICKS >= dates.max() - dates.min():
        axes.set_xticks(dates)
    axes.xaxis.set_major_formatter(DateFormatter("%d %b\n%Y"))
