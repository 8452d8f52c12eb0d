"""What `summarize` returns, prints, draws and writes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

import forage
from forage.classes import Colour
from forage.ecology.abundance import UNADJUSTED, CoverScale
from forage.figures.charts import area_figure, cover_raster_figure, season_figure, stacked_figure
from forage.geo.grid import Grid
from forage.outputs import ResultFolder, safe_name
from forage.raster.writer import write_raster
from forage.results import Part, Result
from forage.tables.frames import as_records, brief, write_table

_COVER = "Detected cover of the surveyed area, unadjusted (%)"


_TABLES = ("maps", "zones", "grid", "hives", "rings", "season", "supply", "peaks", "gaps", "traits")


@dataclass(frozen=True)
class CoverRaster:
    """(species, rows, columns) cover of one survey's grid cells, in percent. NaN where it is unknown."""

    name: str
    grid: Grid
    percent: NDArray[np.float32]


@dataclass(frozen=True, eq=False, repr=False)
class Summary(Result):
    """Tidy tables of bloom. Those that weren't asked for, or that the maps can't give, are None.

    Attributes
    ----------
    unit
        ``"m2"``, or ``"px"`` for maps without a pixel size: the suffix of every column of areas.
    colours
        By species, in the tables' order.
    rewards
        The names of the columns of flowers and rewards.
    maps, zones, grid, hives, rings
        A row for each place, date and species. `zones` and `grid` are GeoDataFrames.
    season, supply, peaks, gaps
        Over dates, on the area that each site's flights share.
    traits
        The values that turned area into flowers and reward.
    """

    unit: str
    colours: dict[str, Colour]
    scale: CoverScale
    gap_percent: float
    rasters: list[CoverRaster]
    rewards: list[str]
    folder: Path | None
    maps: pd.DataFrame
    zones: pd.DataFrame | None = None
    grid: pd.DataFrame | None = None
    hives: pd.DataFrame | None = None
    rings: pd.DataFrame | None = None
    season: pd.DataFrame | None = None
    supply: pd.DataFrame | None = None
    peaks: pd.DataFrame | None = None
    gaps: pd.DataFrame | None = None
    traits: pd.DataFrame | None = None

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        return {name: table for name in _TABLES if (table := getattr(self, name)) is not None}

    @property
    def raster_stems(self) -> list[str]:
        """A file name for each of `rasters`, numbered in case two names differ only in what is unsafe."""
        if len(self.rasters) == 1:
            return ["cover"]
        return [f"cover-{number}-{safe_name(raster.name)}" for number, raster in enumerate(self.rasters, 1)]

    @property
    def settings(self) -> dict[str, Any]:
        return {
            "unit": self.unit,
            "breaks_percent": self.scale.breaks_percent,
            "cover_names": self.scale.names,
            "gap_percent": self.gap_percent,
        }

    def to_dict(self) -> dict[str, Any]:
        tables = {name: as_records(table) for name, table in self.tables.items()}
        return {"output": self.folder and str(self.folder), **self.settings, **tables}

    def describe(self) -> list[Part]:
        rewards = self.rewards
        area = [
            "species",
            *(f"{name}_{self.unit}" for name in ("area", "low", "high", "false_alarm")),
            "detected",
        ]
        survey = "date" if self.maps["date"].notna().all() else "map"
        when = [survey] if self.maps["map"].nunique() > 1 else []
        cover = ["cover_percent", "cover_class"]
        weighted = [f"weighted_{name}" for name in ("area_m2", *rewards)]
        shown = {
            "maps": ("Whole maps", ["map", "date", *area, "basis", *cover, *rewards]),
            "zones": ("Zones", ["zone", *when, "surveyed_percent", *area, *cover, *rewards]),
            "hives": ("Hives", ["hive", "outer_m", *when, "surveyed_percent", *area, "alpha_m", *weighted]),
            "rings": ("Rings", ["hive", "inner_m", "outer_m", *when, "surveyed_percent", *area, *rewards]),
            "season": ("On the area that a site's flights share", ["site", "date", *area, *rewards]),
            "peaks": (
                "Peaks. All species together are less their false alarms; each alone is as mapped",
                None,
            ),
            "gaps": (f"Gaps: flights with at most {self.gap_percent:g}% of the peak supply", None),
            "traits": ("Traits", None),
        }
        parts: list[Part] = []
        for name, table in self.tables.items():
            if name in shown:
                parts += brief(shown[name][0], table, shown[name][1])
        return [*parts, "\n".join(self._notes())]

    def illustration(self) -> bytes:
        return next(_figures(self))[1]

    def _notes(self) -> list[str]:
        notes = []
        if len(self.tables) > 1 or (self.maps["basis"] == UNADJUSTED).any():
            notes.append(
                "Areas not marked adjusted are pixel counts, biased by the map's errors: see `forage sample`."
            )
        if (self.maps["detected"].isna() & self.maps[f"area_{self.unit}"].notna()).any():
            notes.append("Where a map has no false-alarm rate, its bloom can't be told from false alarms.")
        if self.maps["date"].isna().any() and self.maps["map"].nunique() > 1 and len(self.tables) > 1:
            notes.append("Maps without a date are never added together. Give `forage map` a --date.")
        if self.hives is not None and (self.hives["surveyed_percent"] < 99.5).any():
            notes.append("Hive totals count the surveyed area only. The rest is unknown, not empty.")
        if self.folder:
            notes.append(f"Tables ({', '.join(self.tables)}) and figures are in {self.folder}")
        return notes


def write_summary(summary: Summary, folder: ResultFolder) -> None:
    """Write every table, raster and figure, in place of the folder's earlier summary."""
    writers: dict[str, Callable[[Path], object]] = {}
    for name, table in summary.tables.items():
        writers[f"{name}.csv"] = partial(write_table, frame=table)
    for stem, raster in zip(summary.raster_stems, summary.rasters, strict=True):
        writers[f"{stem}.tif"] = partial(
            write_raster,
            values=raster.percent,
            grid=raster.grid,
            nodata=np.nan,
            band_names=list(summary.colours),
        )
    for name, png in _figures(summary):
        writers[f"{name}.png"] = partial(Path.write_bytes, data=png)
    with folder.writing(list(writers), {**summary.settings, "version": forage.__version__}) as paths:
        for name, write in writers.items():
            write(paths[name])


def _figures(summary: Summary) -> Iterator[tuple[str, bytes]]:
    """Each figure's name and PNG, the most telling first. Bloom that isn't detected is left out of stacks."""
    colours = summary.colours
    several = summary.maps["map"].nunique() > 1
    if summary.season is not None and summary.supply is not None:
        yield "season", season_figure(summary.season, summary.supply, colours)
    if (hives := summary.hives) is not None:
        names = _named(hives, hives["hive"], several)
        axis = "Detected bloom weighted by distance, unadjusted (m²)"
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
        table = summary.maps.rename(columns=lambda column: column.removesuffix(f"_{summary.unit}"))
        yield "maps", area_figure(table["map"].iloc[0] if len(table) else "", table, colours, summary.unit)


def _named(table: pd.DataFrame, places: pd.Series, with_survey: bool) -> pd.Series:
    survey = table["date"].fillna(table["map"]).fillna("never flown")
    return places + ", " + survey if with_survey else places


def _stacked(table: pd.DataFrame, names: pd.Series, column: str, axis: str, summary: Summary) -> bytes:
    species = max(len(summary.colours), 1)
    values = table[column].mask(~table["detected"].fillna(True), 0).to_numpy().reshape(-1, species)
    surveyed = table["surveyed_percent"].to_numpy()[::species] if "surveyed_percent" in table else None
    return stacked_figure(list(names[::species]), values, surveyed, summary.colours, axis)
