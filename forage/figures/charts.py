"""Figures of area, cover and patches, at print resolution."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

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

_UNITS = {"m2": "m²", "px": "pixels"}
_MOST_BARS = 60
_UNKNOWN = "#b5b5b5"
_GAP: dict[str, Any] = {"color": "#e9e4d4", "linewidth": 0, "zorder": 0}
_MOST_DATED_TICKS = 9


@as_png
def area_figure(title: str, table: pd.DataFrame, colours: Mapping[str, Colour], unit: str) -> Figure:
    """A bar a species, from the columns species, area, and either false_alarm or mapped, low and high."""
    figure = print_figure(1.5 + 0.35 * len(table))
    axes = figure.subplots()
    rows = np.arange(len(table))
    adjusted = "low" in table
    fills = [on_paper(colours.get(name, (160, 160, 160))) for name in table["species"]]
    axes.barh(rows, table["area"], 0.6, color=fills)
    if adjusted:
        spread = table["area"] - table["low"], table["high"] - table["area"]
        axes.errorbar(
            table["area"], rows, xerr=spread, fmt="none", color=INK, capsize=3, label="95% interval"
        )
        axes.plot(table["mapped"], rows, "o", color="white", mec=INK, label="pixel count", clip_on=False)
    elif table["false_alarm"].notna().any():
        axes.vlines(table["false_alarm"], rows - 0.4, rows + 0.4, INK, label="false alarms alone")
    axes.set_yticks(rows, [short_name(name) for name in table["species"]])
    axes.set(
        title=short_name(title, 60),
        xlabel=f"{'Adjusted' if adjusted else 'Unadjusted'} area ({_UNITS[unit]})",
    )
    axes.set_xlim(left=0)
    axes.invert_yaxis()
    if (entries := axes.get_legend_handles_labels())[0]:
        add_legend(figure, *entries)
    return figure


@as_png
def stacked_figure(
    places: Sequence[str],
    values: NDArray[np.float64],
    surveyed_percent: NDArray[np.float64] | None,
    colours: Mapping[str, Colour],
    axis: str,
) -> Figure:
    """A bar a place, stacked by species from (places, species) values. Many places get box plots."""
    if len(places) > _MOST_BARS:
        return _spread(values, colours, axis)
    figure = print_figure(1 + 0.25 * len(places) + legend_height_in(len(colours)))
    axes = figure.subplots()
    rows = np.arange(len(places))
    widths = np.nan_to_num(values.T)
    bars = [
        axes.barh(rows, width, 0.7, left=right - width, color=on_paper(colour))
        for width, right, colour in zip(widths, widths.cumsum(axis=0), colours.values(), strict=False)
    ]
    axes.set_yticks(rows, [short_name(place, 44) for place in places], fontsize=9)
    axes.set(
        xlabel=axis, ylim=(len(places) - 0.4, -0.6), xlim=(0, 1.03 * widths.sum(axis=0).max(initial=0) or 1)
    )
    for row in rows.tolist():
        notes = ["a species unknown"] if np.isnan(values[row]).any() else []
        if surveyed_percent is not None and (share := surveyed_percent[row]) < 99.5:
            notes = [f"{share:.2g}% surveyed", *notes] if share else ["not surveyed"]
        axes.text(1.01, row, ", ".join(notes), transform=axes.get_yaxis_transform(), va="center", size=8)
    add_legend(figure, bars, list(colours))
    return figure


def _spread(values: NDArray[np.float64], colours: Mapping[str, Colour], axis: str) -> Figure:
    figure = print_figure(1.3 + 0.4 * len(colours))
    axes = figure.subplots()
    rng = np.random.default_rng(0)
    for row, (column, colour) in enumerate(zip(values.T, colours.values(), strict=True)):
        known = column[~np.isnan(column)]
        axes.plot(
            known, row + rng.uniform(-0.3, 0.3, len(known)), ".", ms=3, alpha=0.5, color=on_paper(colour)
        )
        axes.boxplot(
            known,
            positions=[row],
            widths=0.6,
            orientation="horizontal",
            showfliers=False,
            medianprops={"color": INK},
            zorder=3,
        )
    axes.set_yticks(range(len(colours)), [short_name(name) for name in colours])
    axes.set(xlabel=axis, title=f"{len(values):,} places")
    axes.invert_yaxis()
    return figure


@as_png
def cover_raster_figure(
    title: str, percent: NDArray[np.float32], species: Sequence[str], cell_m: float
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
    figure.supxlabel("Metres; grey is unknown", size=9, color=FAINT)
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
    sizes.set(
        xscale="log",
        xlabel=f"Patch area ({_UNITS[unit]})",
        ylabel="Cumulative share of bloom",
    )
    gaps.set(
        xscale="log",
        xlabel=f"Gap to the nearest of its kind ({_UNITS[unit].rstrip('²')})",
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


@as_png
def season_figure(curves: pd.DataFrame, supply: pd.DataFrame, colours: Mapping[str, Colour]) -> Figure:
    """A panel a site, from a summary's `season` and `supply` tables. Unknown areas break the line."""
    curves, supply = (
        table.assign(site=table["site"].fillna(""), date=pd.to_datetime(table["date"]))
        for table in (curves, supply[supply["measure"] == "area_m2"])
    )
    sites = supply["site"].unique()
    figure = print_figure(0.3 + 2.5 * len(sites) + legend_height_in(len(colours) + 3))
    for axes, site in zip(figure.subplots(len(sites), squeeze=False)[:, 0], sites, strict=True):
        here = curves[curves["site"] == site]
        for name, curve in here.groupby("species", sort=False):
            colour = on_paper(colours[name])
            faint = curve[~curve["detected"].fillna(True)]
            axes.plot(curve["date"], curve["area_m2"], "o-", color=colour, ms=5, clip_on=False)
            axes.plot(curve["date"], curve["false_alarm_m2"], ":", color=colour, linewidth=1)
            axes.plot(faint["date"], faint["area_m2"], "o", color=colour, mfc="white", ms=5, clip_on=False)
        _mark_flights(axes, supply[supply["site"] == site])
        shared = f"{here['surveyed_m2'].iloc[0]:,.0f} m² seen on every flight"
        axes.set(title=f"{short_name(site)}: {shared}" if site else shared, ylabel="Bloom, unadjusted (m²)")
        axes.set_ylim(bottom=0)
    key = {
        "not detected": Line2D([], [], color=INK, marker="o", mfc="white", ms=5, linewidth=0),
        "false alarms alone": Line2D([], [], color=INK, linestyle=":", linewidth=1),
        "gap in supply": Patch(**_GAP),
    }
    lines = [Line2D([], [], color=on_paper(colour), marker="o", ms=5) for colour in colours.values()]
    add_legend(figure, [*lines, *key.values()], [*colours, *key])
    return figure


def _mark_flights(axes: Axes, supply: pd.DataFrame) -> None:
    """Date the axis, and shade each gap halfway to the flights on either side."""
    dates = supply["date"]
    starts, ends = (dates + (dates.shift(step).fillna(dates) - dates) / 2 for step in (1, -1))
    for start, end in zip(starts[supply["gap"]], ends[supply["gap"]], strict=True):
        axes.axvspan(start, end, **_GAP)
    if dates.diff().min() * _MOST_DATED_TICKS >= dates.max() - dates.min():
        axes.set_xticks(dates)
    axes.xaxis.set_major_formatter(DateFormatter("%d %b\n%Y"))
