"""Which figures a summary gets."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pandas as pd

from forage.figures.areas import area_figure, cover_raster_figure, stacked_figure
from forage.figures.seasons import season_figure

if TYPE_CHECKING:
    from forage.ecology.summary import Summary

_COVER = "Detected cover of surveyed ground, unadjusted (%)"


def figures_of(summary: "Summary") -> Iterator[tuple[str, bytes]]:
    """Each figure's name and PNG, the most telling first. Bloom that isn't detected is left out of stacks."""
    colours, unit, several = summary.colours, summary.unit, summary.maps["map"].nunique() > 1
    if summary.season is not None and summary.supply is not None:
        yield "season", season_figure(summary.season, summary.supply, colours)
    if (hives := summary.hives) is not None:
        names, axis = (
            _named(hives, hives["hive"], several),
            "Detected bloom weighted by distance, unadjusted (m²)",
        )
        yield "hives", _stacked(hives, names, "weighted_area_m2", axis, summary)
    if (rings := summary.rings) is not None:
        span = rings["inner_m"].map("{:g}".format) + " to " + rings["outer_m"].map("{:g} m".format)
        names = _named(rings, rings["hive"] + ", " + span, several)
        yield "rings", _stacked(rings, names, "cover_percent", _COVER, summary)
    if (zones := summary.zones) is not None:
        names = _named(zones, zones["zone"], several)
        yield "zones", _stacked(zones, names, "cover_percent", _COVER, summary)
    for stem, raster in zip(summary.raster_stems, summary.rasters, strict=True):
        yield stem, cover_raster_figure(raster.name, raster.percent, list(colours), raster.grid.gsd_m or 1)
    if several:
        yield (
            "maps",
            _stacked(summary.maps, summary.maps["map"], "cover_percent", "Detected cover (%)", summary),
        )
    else:
        table = summary.maps.rename(columns=lambda column: column.removesuffix(f"_{unit}"))
        yield "maps", area_figure(table["map"].iloc[0] if len(table) else "", table, colours, unit)


def _named(table: pd.DataFrame, places: pd.Series, with_survey: bool) -> pd.Series:
    survey = table["date"].fillna(table["map"]).fillna("never flown")
    return places + ", " + survey if with_survey else places


def _stacked(table: pd.DataFrame, names: pd.Series, column: str, axis: str, summary: "Summary") -> bytes:
    species = max(len(summary.colours), 1)
    values = table[column].mask(~table["detected"].fillna(True), 0).to_numpy().reshape(-1, species)
    surveyed = table["surveyed_percent"].to_numpy()[::species] if "surveyed_percent" in table else None
    return stacked_figure(list(names[::species]), values, surveyed, summary.colours, axis)
