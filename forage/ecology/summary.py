"""What `summarize` returns."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from forage.classes import Colour
from forage.display import Part, Result
from forage.ecology.cover_classes import CoverScale
from forage.ecology.summary_figures import figures_of
from forage.ecology.tables import UNADJUSTED, as_records, brief
from forage.ecology.traits import per_m2
from forage.imagery import Grid
from forage.outputs import safe_name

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
        ``"m2"``, or ``"px"`` for maps without a ground size: the suffix of every column of areas.
    colours
        By species, in the tables' order.
    maps, zones, grid, hives, rings
        A row for each place, date and species. `zones` and `grid` are GeoDataFrames.
    season, supply, peaks, gaps
        Over dates, on the ground that each site's flights share.
    traits
        The values that turned area into flowers and reward.
    """

    unit: str
    colours: dict[str, Colour]
    scale: CoverScale
    gap_percent: float
    rasters: list[CoverRaster]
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
        breaks, names = self.scale.breaks_percent, self.scale.names
        return {
            "unit": self.unit,
            "breaks_percent": breaks,
            "cover_names": names,
            "gap_percent": self.gap_percent,
        }

    def to_dict(self) -> dict[str, Any]:
        tables = {name: as_records(table) for name, table in self.tables.items()}
        return {"output": self.folder and str(self.folder), **self.settings, **tables}

    def describe(self) -> list[Part]:
        rewards = [] if self.traits is None else list(per_m2(self.traits))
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
            "season": ("On the ground that a site's flights share", ["site", "date", *area, *rewards]),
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
        return next(figures_of(self))[1]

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
            notes.append("Hive totals count surveyed ground only. The rest is unknown, not empty.")
        if self.folder:
            notes.append(f"Tables ({', '.join(self.tables)}) and figures are in {self.folder}")
        return notes
