"""What `summarize` returns, prints, draws and writes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import NDArray

import forage
from forage.classes import Colour
from forage.ecology.change import SITE, Outcome
from forage.ecology.seasons import AREA, COUNT
from forage.ecology.workbook import write_workbook
from forage.figures import charts
from forage.figures.style import render, short_name
from forage.geo.grid import Grid
from forage.geo.vectors import write_layer
from forage.outputs import ResultFolder, safe_name
from forage.raster.writer import write_raster
from forage.results import Part, Result
from forage.tables.frames import as_records, brief, write_table

_PLACE_TABLES = {
    "hives": "hive",
    "habitats": "habitat",
    "groups": "group",
    "rings": "hive",
    "zones": "zone",
    "maps": "map",
}
"""The column that names each one's places, the most telling table first."""
_FIGURE_FORMATS = ("png", "pdf", "svg")
_WHOLE_PERCENT = 99.5

Drawing = Callable[[], Figure]


@dataclass(frozen=True)
class CoverRaster:
    """(species, rows, columns) cover of one survey's grid cells, in percent. NaN where it is unknown."""

    name: str
    grid: Grid
    percent: NDArray[np.float32]
    doubtful: bool


@dataclass(frozen=True, eq=False, repr=False)
class Summary(Result):
    """Tidy tables of bloom. Those that weren't asked for, or that the maps can't give, are None.

    Attributes
    ----------
    colours
        By species, in the tables' order.
    settings
        Those of the run. ``unit`` is ``"m2"``, or ``"px"`` for maps without a pixel size.
    rewards
        The names of the columns of flowers and rewards.
    methods
        What was done, in Markdown, for a paper.
    maps, zones, groups, grid, habitats, hives, rings
        A row for each place, date and species. `zones` and `grid` are GeoDataFrames.
    season, supply, peaks, gaps, change
        Over dates, on the area that the flights share.
    traits
        The values that turned area or count into flowers and reward.
    """

    colours: dict[str, Colour]
    settings: dict[str, Any]
    rewards: list[str]
    methods: str
    rasters: list[CoverRaster]
    folder: Path | None
    maps: pd.DataFrame
    zones: pd.DataFrame | None = None
    groups: pd.DataFrame | None = None
    grid: pd.DataFrame | None = None
    habitats: pd.DataFrame | None = None
    hives: pd.DataFrame | None = None
    rings: pd.DataFrame | None = None
    season: pd.DataFrame | None = None
    supply: pd.DataFrame | None = None
    peaks: pd.DataFrame | None = None
    gaps: pd.DataFrame | None = None
    change: pd.DataFrame | None = None
    traits: pd.DataFrame | None = None

    @property
    def unit(self) -> str:
        """The suffix of every column of areas."""
        return self.settings["unit"]

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        return {name: value for name, value in vars(self).items() if isinstance(value, pd.DataFrame)}

    @property
    def raster_stems(self) -> list[str]:
        """A file name for each of `rasters`, numbered in case two names differ only in what is unsafe."""
        if len(self.rasters) == 1:
            return ["cover"]
        return [f"cover-{number}-{safe_name(raster.name)}" for number, raster in enumerate(self.rasters, 1)]

    def to_dict(self) -> dict[str, Any]:
        tables = {name: as_records(table) for name, table in self.tables.items()}
        return {"output": self.folder and str(self.folder), **self.settings, **tables}

    def describe(self) -> list[Part]:
        area = [f"{name}_{self.unit}" for name in ("area", "low", "high")]
        amounts = ["species", *area, "count", "count_low", "count_high", *self.rewards]
        bases = ["basis", "count_basis"]
        density = ["cover_percent", "count_per_m2"]
        if self.maps["doubtful"].any():
            amounts.append("doubtful")
        survey = "date" if self.maps["date"].notna().all() else "map"
        when = [survey] if self.maps[survey].nunique() > 1 else []
        seen = [*when, "surveyed_percent" if self.habitats is None else "known_percent"]
        weighted = ["weighted_area_m2", "weighted_count", *(f"weighted_{name}" for name in self.rewards[-1:])]
        change = ["place", "date_before", "date_after", "species", "measure", "before", "after", "change"]
        season = ["site", "season"]
        shown = {
            "maps": ("Whole maps", ["map", "date", *amounts, *bases, *density, "cover_class", "detected"]),
            "zones": (
                "Zones",
                ["zone", *when, "surveyed_percent", *amounts, *density, "cover_class", "detected"],
            ),
            "groups": ("Groups of zones", ["group", *when, "surveyed_percent", *amounts, *density]),
            "habitats": ("Habitats, scaled up", ["habitat", *when, "samples", *amounts, *density]),
            "hives": ("Hives", ["hive", "outer_m", *seen, *amounts, *weighted]),
            "rings": ("Rings", ["hive", "inner_m", "outer_m", *seen, *amounts]),
            "season": ("On the area that a site's flights share", [*season, "date", *amounts]),
            "peaks": (
                "Peaks (unless adjusted, 'all species' leaves out the expected false alarms)",
                [*season, "species", "date", AREA, COUNT, "at_end"],
            ),
            "gaps": (
                f"Gaps: flights with at most {self.settings['gap_percent']:g}% of the peak supply",
                [*season, "measure", "first_date", "last_date", "flight_before", "flight_after", "certain"],
            ),
            "change": ("Changes", [*change, "low", "high", "outcome"]),
            "traits": ("Traits", None),
        }
        parts: list[Part] = []
        for name, table in self.tables.items():
            # With no supply to go by, "Gaps: none" would mislead.
            if name in shown and not (name == "gaps" and self.tables["supply"].empty):
                parts += brief(shown[name][0], table, shown[name][1])
        return [*parts, "\n".join(self._notes())]

    def illustration(self) -> bytes:
        return render(next(_figures(self))[1], "png")[0]

    def _notes(self) -> Iterator[str]:
        maps = self.maps
        if len(self.tables) > 1 or (maps["basis"] == "unadjusted").any():
            yield "Figures that aren't adjusted carry the maps' errors. `forage sample` measures those."
        if self.habitats is not None:
            yield "Scaled figures hold only if the samples were placed at random within each habitat."
        if maps["model"].nunique(dropna=False) > 1:
            yield (
                "The maps are by different models (see the column model), so their figures may differ for "
                "that alone."
            )
        if self.change is not None and (self.change["outcome"] == Outcome.UNTESTED).any():
            yield "A change that is not tested may be only the maps' errors, which differ from day to day."
        if maps["date"].isna().any() and maps["map"].nunique() > 1 and len(self.tables) > 1:
            yield "Maps without a date are never added together. Give `forage map` a --date."
        if self.hives is not None and (_known_percent(self.hives) < _WHOLE_PERCENT).any():
            known = "surveyed area" if self.habitats is None else "sampled habitats"
            yield f"Hive totals count the {known} only. The rest is unknown, not empty."
        if self.folder:
            yield f"Tables ({', '.join(self.tables)}), figures and methods.md are in {self.folder}"


def write_summary(summary: Summary, folder: ResultFolder) -> None:
    """Write every table, raster and figure, in place of the folder's earlier summary."""
    writers: dict[str, Callable[[Path], object]] = {}
    for name, table in summary.tables.items():
        writers[f"{name}.csv"] = partial(write_table, frame=table)
    sheets = {name: table for name, table in summary.tables.items() if name != "grid"}
    writers["tables.xlsx"] = partial(write_workbook, tables=sheets)
    if summary.zones is not None:
        writers["zones.gpkg"] = partial(
            _write_zones, zones=summary.zones, final_path=folder.path / "zones.gpkg"
        )
    for stem, raster in zip(summary.raster_stems, summary.rasters, strict=True):
        writers[f"{stem}.tif"] = partial(
            write_raster,
            values=raster.percent,
            grid=raster.grid,
            nodata=np.nan,
            band_names=list(summary.colours),
        )
    for name, draw in _figures(summary):
        for format, content in zip(_FIGURE_FORMATS, render(draw, *_FIGURE_FORMATS), strict=True):
            writers[f"{name}.{format}"] = partial(Path.write_bytes, data=content)
    writers["methods.md"] = partial(Path.write_text, data=summary.methods, encoding="utf-8")
    with folder.writing(list(writers), {**summary.settings, "version": forage.__version__}) as paths:
        for name, write in writers.items():
            write(paths[name])


def _write_zones(path: Path, zones: gpd.GeoDataFrame, final_path: Path) -> None:
    texts = {name: "string" for name, kind in zones.dtypes.items() if kind in ("category", object)}
    write_layer(path, "zones", [zones.astype(texts)], "MultiPolygon", final_path=final_path)


def _figures(summary: Summary) -> Iterator[tuple[str, Drawing]]:
    """Each figure's name and how to draw it, the most telling first."""
    if summary.season is not None and summary.supply is not None and not summary.supply.empty:
        panels = list(_season_panels(summary, summary.season, summary.supply))
        yield "season", partial(charts.season_figure, panels, summary.colours)
    for name in _PLACE_TABLES:
        if name in summary.tables:
            yield name, _places_figure(summary, name)
    if summary.change is not None and (drawing := _change_figure(summary, summary.change)):
        yield "change", drawing
    for stem, raster in zip(summary.raster_stems, summary.rasters, strict=True):
        species = list(summary.colours)
        cell_m = raster.grid.gsd_m or 1
        draw = partial(
            charts.cover_raster_figure, raster.name, raster.percent, species, cell_m, raster.doubtful
        )
        yield stem, draw


def _known_percent(table: pd.DataFrame) -> pd.Series:
    return table.get("known_percent", table.get("surveyed_percent", pd.Series(100, table.index)))


def _cells(table: pd.DataFrame, column: str, species: Sequence[str]) -> NDArray[np.float64]:
    """A column of a tidy table as (places, species). NaN if the table lacks it."""
    return table.reindex(columns=[column]).to_numpy(float, na_value=np.nan).reshape(-1, len(species))


def _panels(
    summary: Summary, table: pd.DataFrame, *, per_area: bool, prefix: str = ""
) -> dict[str, charts.Panel]:
    """By measure: the counted species by their counts, and the others by their areas."""
    species = list(summary.colours)
    unit = summary.unit
    is_counted = pd.DataFrame(_cells(table, "count", species)).notna().any().to_numpy()
    known = _cells(table, "known_m2" if "known_m2" in table else f"surveyed_{unit}", species)
    known = np.where(known > 0, known, np.nan)

    def panel(
        chosen: NDArray[np.bool_], columns: list[str], basis: str, axis: str, per: NDArray[np.float64] | int
    ) -> charts.Panel:
        names = list(compress(species, chosen))
        cells = np.array([_cells(table, prefix + column, species) for column in columns])
        amounts = (cells / per)[..., chosen]
        drawn = table[table["species"].isin(names) & table[prefix + columns[0]].notna()]
        lines = [
            axis,
            "weighted by distance" if prefix else "",
            " or ".join(sorted(set(drawn[prefix + basis]))),
        ]
        return charts.Panel("", "\n".join(filter(None, lines)), names, amounts[0], amounts[1:])

    panels = {}
    if not is_counted.all():
        axis, per = ("Cover (%)", known / 100) if per_area else (f"Area ({charts.UNITS[unit]})", 1)
        panels[AREA] = panel(~is_counted, [f"area_{unit}", f"low_{unit}", f"high_{unit}"], "basis", axis, per)
    if is_counted.any():
        axis, per = ("Blooms per m²", known) if per_area and unit == "m2" else ("Blooms", 1)
        panels[COUNT] = panel(is_counted, ["count", "count_low", "count_high"], "count_basis", axis, per)
    return panels


def _by_species(panels: Sequence[charts.Panel]) -> list[charts.Panel]:
    """A panel each, since a stack can't show intervals."""
    return [
        charts.Panel(name, panel.axis, [name], panel.values[:, [column]], panel.limits[..., [column]])
        for panel in panels
        for column, name in enumerate(panel.species)
    ]


def _row_a_species(panel: charts.Panel, species: Sequence[str]) -> charts.Panel:
    """A single place's amounts, one under another."""
    is_own = np.array(species)[:, None] == panel.species
    return panel._replace(
        values=np.where(is_own, panel.values, np.nan), limits=np.where(is_own, panel.limits, np.nan)
    )


def _places_figure(summary: Summary, name: str) -> Drawing:
    table = summary.tables[name]
    places = table[:: len(summary.colours)]
    is_hives = name == "hives"
    panels = list(
        _panels(summary, table, per_area=not is_hives, prefix="weighted_" if is_hives else "").values()
    )
    doubtful = places["doubtful"].to_numpy(bool, na_value=False)
    if len(places) > charts.MOST_BARS:
        return partial(charts.spread_figure, panels, doubtful, summary.colours)
    labels = places[_PLACE_TABLES[name]]
    if name == "rings":
        labels = labels + places["inner_m"].map(", {:g} to ".format) + places["outer_m"].map("{:g} m".format)
    surveys = places["date"].fillna(places["map"]).fillna("never flown")
    if name != "maps" and surveys[places["map"].notna()].nunique() > 1:
        labels = labels + ", " + surveys
    areas = _cells(table, f"area_{summary.unit}", list(summary.colours))
    notes = list(_caveats(places, pd.DataFrame(areas).isna().any(axis=1)))
    if len(places) == 1:
        species = list(summary.colours)
        panels = [_row_a_species(panel._replace(title=labels.iloc[0]), species) for panel in panels]
        return partial(
            charts.bar_figure, species, panels, notes, doubtful.repeat(len(species)), summary.colours
        )
    if any(np.isfinite(panel.limits).any() for panel in panels):
        panels = _by_species(panels)
    return partial(charts.bar_figure, list(labels), panels, notes, doubtful, summary.colours)


def _caveats(places: pd.DataFrame, lacks_species: pd.Series) -> Iterator[str]:
    """What to write beside each place's bar."""
    seen = "known" if "known_percent" in places else "surveyed"
    several_models = places["model"].nunique() > 1
    for place, percent, is_lacking in zip(
        places.itertuples(), _known_percent(places), lacks_species, strict=True
    ):
        caveats = {
            f"{percent:.2g}% {seen}": percent < _WHOLE_PERCENT,
            "a species unknown": is_lacking,
            f"{place.unfamiliar_percent:.0f}% unfamiliar": pd.notna(place.doubtful) and place.doubtful,
            f"model {str(place.model)[-9:-1]}": several_models and pd.notna(place.model),
        }
        yield ", ".join(text for text, applies in caveats.items() if applies) if percent else f"not {seen}"


def _season_panels(
    summary: Summary, curves: pd.DataFrame, supply: pd.DataFrame
) -> Iterator[charts.SeasonPanel]:
    species = list(summary.colours)
    curves, supply = (table.fillna({"site": ""}) for table in (curves, supply))
    with_supply = curves[curves["site"].isin(supply["site"])]
    for (site, name), table in with_supply.groupby(["site", "season"], sort=False):
        if table.reindex(columns=[AREA, COUNT]).isna().all(axis=None):
            continue
        flights = table[:: len(species)]
        shared_m2 = flights.get("known_m2", flights["surveyed_m2"]).iloc[0]
        title = f"{site} {name}: {shared_m2:,.0f} m² on every date"
        is_faint = (_cells(table, "detected", species) == 0) & (_cells(table, AREA, species) > 0)
        for measure, panel in _panels(summary, table, per_area=False).items():
            totals = supply[(supply["site"] == site) & (supply["measure"] == measure)].set_index("date")
            totals = totals.reindex(flights["date"])
            is_gap = totals["gap"].to_numpy(bool, na_value=False)
            if measure == COUNT:  # Few counted blooms are no gap while another species is in flower.
                areas = supply[(supply["site"] == site) & (supply["measure"] == AREA)].set_index("date")
                is_low = areas["gap"].reindex(flights["date"]).to_numpy(bool, na_value=False)
                is_gap = is_gap & (is_low | totals["complete"].to_numpy(bool, na_value=False))
            yield charts.SeasonPanel(
                site,
                panel._replace(title=title.strip()),
                list(flights["date"]),
                doubtful=totals["doubtful"].fillna(flights.set_index("date")["doubtful"]).to_numpy(bool),
                gap=is_gap,
                faint=is_faint[:, [species.index(each) for each in panel.species]],
            )


def _change_figure(summary: Summary, change: pd.DataFrame) -> Drawing | None:
    """The changes that have an interval, by count if they can be. None if there are none, or too many."""
    tested = change[change["low"].notna() & change["measure"].isin([AREA, COUNT])]
    is_count = tested["measure"] == COUNT
    tested = tested[is_count | ~tested["species"].isin(tested["species"][is_count])]
    keys = ["level", "site", "place", "date_before", "date_after"]
    # Two zones may have one name.
    namesake = change.groupby([*keys, "species", "measure"], dropna=False).cumcount()
    tested = tested.assign(namesake=namesake.loc[tested.index])
    rows = tested[[*keys, "namesake"]].drop_duplicates()
    if not 0 < len(rows) <= charts.MOST_BARS:
        return None
    panels = []
    for (name, measure), found in tested.groupby(["species", "measure"], sort=False):
        amounts = rows.merge(found, how="left")[["change", "low", "high"]].to_numpy(float).T[..., None]
        axis = "Change (blooms)" if measure == COUNT else "Change (m²)"
        panels.append(charts.Panel(name, axis, [name], amounts[0], amounts[1:]))
    labels = rows["date_before"] + " to " + rows["date_after"]
    if rows["place"].nunique(dropna=False) > 1 or rows["level"].iloc[0] != SITE:
        labels = rows["place"].fillna("all").map(partial(short_name, characters=14)) + ", " + labels
    return partial(charts.bar_figure, list(labels), panels, [], np.zeros(len(rows), bool), summary.colours)
