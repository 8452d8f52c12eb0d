"""Bloom curves."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import DateFormatter
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from forage.classes import Colour
from forage.figures.style import INK, add_legend, as_png, legend_height_in, on_paper, print_figure, short_name

_GAP: dict[str, Any] = {"color": "#e9e4d4", "linewidth": 0, "zorder": 0}
_MOST_DATED_TICKS = 9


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
            colour, faint = on_paper(colours[name]), curve[~curve["detected"].fillna(True)]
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
