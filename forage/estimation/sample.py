"""`sample`: random checks, from which `estimate` gets areas and counts that can be published."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd

from forage.classes import RULES
from forage.errors import OutputError, SheetError, UsageError
from forage.estimation.checks import (
    LOCK_FILE,
    PICTURES,
    SHEET_FILE,
    WORKBOOK_FILE,
    AnswerSheet,
    picture_name,
    require_places,
    row_keys,
)
from forage.estimation.design import DEFAULT_RULE, DESIGN_FILE, Design, Kind
from forage.estimation.draw import Draw, empty_design
from forage.estimation.estimate import estimate_files
from forage.estimation.pictures import check_pictures, checks_page
from forage.estimation.points import MAX_POINTS
from forage.geo.crs import reproject
from forage.geo.grid import is_on_earth
from forage.locks import locked
from forage.mapping.map_files import MapFiles
from forage.mapping.species_map import MapLike, SpeciesMap, find_maps, photo_of, require_ground_size
from forage.outputs import check_writable, refuse_existing, replacing, staging
from forage.progress import progress
from forage.raster.reader import PictureLike
from forage.results import Part, Result, Table
from forage.study import Study
from forage.tables.frames import Source, as_records, write_table
from forage.tables.schemas import SpeciesTable
from forage.tables.sheet import heading_key
from forage.zones import MAX_RADIUS_M, Zones, read_hives, read_zones, rings_around

PAGE_FILE = "points.html"

_STUDY_NAME = "study"
_ANSWER_COLUMNS = ("species", "count", "notes")


@dataclass(frozen=True, eq=False, repr=False)
class Sample(Result):
    """Checks, waiting for answers.

    Attributes
    ----------
    points
        The rows of the blank sheet, with their places. Like the sheet, they don't tell what the maps say.
    strata
        Each stratum's area and points. For a species, also the margin to expect on the median flight, and the
        points that the whole sample needs for `margin_percent`: empty if no sample may be so large.
    plan
        The margin to expect on each kind of figure and species, from these checks and from more.
    kept
        How many checks are from an earlier draw.
    """

    folder: Path
    design: Design
    points: gpd.GeoDataFrame
    strata: pd.DataFrame
    plan: pd.DataFrame
    margin_percent: float
    kept: int

    @property
    def sheet(self) -> Path:
        """The sheet to fill in."""
        return self.folder / SHEET_FILE

    def to_dict(self) -> dict[str, Any]:
        return {
            "sheet": str(self.sheet),
            "points": len(self.design.points),
            "squares": len(self.design.squares),
            "kept": self.kept,
            "rule": self.design.rule,
            "margin_percent": self.margin_percent,
            "strata": as_records(self.strata),
            "plan": as_records(self.plan),
        }

    def describe(self) -> list[Part]:
        design = self.design
        kinds = {"points": design.points, "squares": design.squares}
        drawn = " and ".join(f"{len(checks):,} check {kind}" for kind, checks in kinds.items() if checks)
        flights = f"{len(design.flights):,} flights" if len(design.flights) > 1 else design.flights[0].name
        kept = f" The {self.kept:,} drawn earlier are kept, with their answers." if self.kept else ""
        parts: list[Part] = [f"{drawn} on {flights}, in {self.folder}.{kept}"]
        for kind, plan in self.plan.groupby("kind", sort=False):
            measure = "area" if kind == "points" else "count"
            parts += [
                f"The ± to expect on each {measure}, if the maps are middling:",
                _plan_table(plan, kind),
            ]
        steps = self._advice() if design.points else []
        if design.points and design.rule:
            steps.append(f"What counts at a point: {RULES[design.rule]}")
        if design.points and not self.kept:
            (other,) = set(RULES) - {design.rule}
            steps.append(f"If your training labels don't follow that, run this again with --rule {other}.")
        steps.append(
            f"Answer with `forage label {self.folder}`, or fill in {self.sheet} from "
            f"{self.folder / PAGE_FILE if 'picture' in self.points else 'the photo'}. "
            f"Then run `forage estimate {self.folder}`."
        )
        return [*parts, "\n".join(steps)]

    def _advice(self) -> list[str]:
        planned = self.strata.dropna(subset="expected_margin_percent")
        needed = planned["points_needed"].dropna()
        too_rare = planned["stratum"][planned["points_needed"].isna()]
        wanted = f"±{self.margin_percent:g}%"
        advice = []
        if len(needed) and needed.max() > len(self.design.points):
            species = "the other species" if len(too_rare) else "every species"
            advice.append(
                f"For {wanted} on {species} in a flight, run this again with --points {needed.max()}. "
                "That keeps the answers."
            )
        if len(too_rare):
            names = ", ".join(too_rare)
            advice.insert(0, f"Too rare for {wanted} on its area, even with {MAX_POINTS:,} points: {names}.")
        return advice


def sample(
    species_map: MapLike | Iterable[MapLike],
    output: str | os.PathLike[str] = "{map}.sample",
    *,
    points: int | None = None,
    squares: int | None = None,
    margin_percent: float = 25,
    zones: Source | None = None,
    group_field: str | None = None,
    hives: Source | None = None,
    radius_m: float = 1000,
    rule: str | None = None,
    image: PictureLike | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> Sample:
    """Draw random checks from maps, with a picture of each and a sheet that hides what the maps say.

    Run again on the same folder, it adds checks, flights or zones, and keeps the answers.

    Parameters
    ----------
    species_map
        A map, or the maps of a study, or folders of them. They share one sample.
    output
        A folder. ``{map}`` stands for the map's path without its suffixes or, for several maps, for ``study``
        in the folder that holds them.
    points
        How many in all, for areas. Default: for one map, what `margin_percent` needs, from 50 a stratum up to
        600; else 300 for each flight, group and hive, up to 2,000; none if every species is counted.
    squares
        How many in all, for counts. Default: 40 a flight, or 20 for each flight, group and hive, up to 400.
    margin_percent
        The "±" wanted for each species, as a share of its area.
    zones, group_field
        Plots, and the column that puts them in groups. Each group, or else each plot, gets checks of its own.
    hives, radius_m
        Points, and the range round each that gets checks of its own.
    rule
        What the training labels cover: ``"petals"`` or ``"plants"``. Default: what the maps record, or else
        whole plants, unless every species is counted.
    image
        The photo of a single map, if it is no longer where it was mapped.
    seed
        The same seed draws the same checks. A sample that is added to keeps its own.
    overwrite
        Start again. An earlier sheet with answers is set aside in a subfolder.
    """
    if not 1 <= margin_percent <= 100:
        raise UsageError(f"--margin-percent is {margin_percent:g}. Give a percentage from 1 to 100.")
    study = Study(find_maps(species_map), SpeciesTable())
    if image is not None and len(study.maps) > 1:
        raise UsageError("--image is for a single map. Put the photos back where they were mapped.")
    folder = _folder_for(study.maps, output)
    earlier = None if overwrite else _earlier_sheet(folder)
    rule = _choose_rule(rule, study.maps, earlier)
    reported = _read_reported(study, zones, group_field, hives, radius_m)

    draw = Draw(earlier.design if earlier else empty_design(study, seed), study, reported, folder)
    draw.add_points(points, margin_percent / 100)
    draw.add_squares(squares)
    design = draw.design.model_copy(update={"rule": rule}).tagged()

    rows = _write(folder, design, draw.maps, image, earlier)
    return Sample(
        folder,
        design,
        rows,
        strata=draw.strata(margin_percent / 100, study.unit),
        plan=draw.plan(),
        margin_percent=margin_percent,
        kept=len(earlier.design.checks) if earlier else 0,
    )


def _folder_for(maps: Sequence[SpeciesMap], output: str | os.PathLike[str]) -> Path:
    parents = [each.path.parent for each in maps]
    if len({parent.is_absolute() for parent in parents}) > 1:
        parents = [parent.absolute() for parent in parents]
    try:
        shared = Path(os.path.commonpath(parents))
    except ValueError:  # They are on several of Windows' drives.
        shared = min(parents)
    files = maps[0].files if len(maps) == 1 else MapFiles(shared, _STUDY_NAME)
    folder = files.output(output)
    check_writable(folder / SHEET_FILE)
    return folder


def _earlier_sheet(folder: Path) -> AnswerSheet | None:
    has_sheet = any((folder / name).exists() for name in (SHEET_FILE, WORKBOOK_FILE))
    if not (has_sheet and (folder / DESIGN_FILE).exists()):
        for name in (SHEET_FILE, WORKBOOK_FILE, DESIGN_FILE, PAGE_FILE):
            refuse_existing(folder / name, overwrite=False)
        return None
    sheet = AnswerSheet(folder)
    require_places(sheet)
    return sheet


def _choose_rule(given: str | None, maps: Sequence[SpeciesMap], earlier: AnswerSheet | None) -> str | None:
    options = " or ".join(f"--rule {key}" for key in RULES)
    if given is not None and given not in RULES:
        raise UsageError(f"--rule is {given!r}. Give {options}.")
    if earlier:
        recorded = earlier.design.rule
        is_begun = any(text for (_, species), text in earlier.texts.items() if species is None)
        if is_begun and recorded and given not in (None, recorded):
            raise UsageError(
                f"{earlier.folder} has answers by the rule {recorded!r}. Leave out --rule, or start again in "
                "another folder with -o."
            )
        given = given or recorded
        if is_begun:
            # Nobody knows by which rule a sample of format 1 was answered, unless the user says.
            return given
    rules = {each.rule for each in maps if each.rule}
    if given is None and len(rules) > 1:
        raise UsageError(
            f"These maps' labels follow different rules. Say which the checks follow: {options}."
        )
    # A counted species is mapped as the extents of its blooms.
    is_all_counted = all(set(each.counted) == set(each.classes[1:]) for each in maps)
    return given or min(rules, default="petals" if is_all_counted else DEFAULT_RULE)


def _read_reported(
    study: Study, zones: Source | None, group_field: str | None, hives: Source | None, radius_m: float
) -> dict[Kind, Zones]:
    """The areas besides whole flights that will be reported."""
    reported: dict[Kind, Zones] = {}
    if zones is not None:
        plots = read_zones(zones, None, study.maps, group_field)
        reported["group" if group_field else "zone"] = plots.grouped() if group_field else plots
    elif group_field:
        raise UsageError("--group-field names a column of --zones. Give --zones too.")
    if hives is not None:
        if not 0 < radius_m <= MAX_RADIUS_M:
            raise UsageError(f"--radius-m is {radius_m:g}. Give metres, above 0 and up to {MAX_RADIUS_M:,}.")
        require_ground_size(study.maps[0], "--hives")
        reported["hive"] = rings_around(read_hives(hives, study.maps), [radius_m])
    return reported


def _write(
    folder: Path,
    design: Design,
    maps: Sequence[SpeciesMap],
    image: PictureLike | None,
    earlier: AnswerSheet | None,
) -> gpd.GeoDataFrame:
    """The sheet is written last and never removed, so that a run which is cut short loses no answer."""
    checks = design.checks
    kept = earlier.design.checks if earlier else {}
    pictured = {name for name in kept if (folder / picture_name(name)).is_file()}
    with (
        staging(folder / PAGE_FILE) as stage,
        progress("Cutting pictures", len(checks) - len(pictured)) as advance,
    ):
        for position, species_map in enumerate(maps):
            wanted = {
                name: check
                for name, check in checks.items()
                if check.map == position and name not in pictured
            }
            if wanted and (photo := photo_of(species_map, image)):
                for name, jpeg in check_pictures(photo, wanted, design.square_px):
                    stage(folder / picture_name(name)).write_bytes(jpeg)
                    pictured.add(name)
                    advance(1)
        stage(folder / PAGE_FILE).write_text(checks_page(design, sorted(pictured)), "utf-8")
        if not earlier:
            _set_aside(folder)
    if not pictured:
        (folder / PAGE_FILE).unlink()

    rows = _blank_rows(design, maps, pictured)
    with locked(folder / LOCK_FILE):
        # Answers may have been saved meanwhile.
        sheet = AnswerSheet(folder) if earlier else None
        if sheet and sheet.design.checks != kept:
            raise OutputError(f"Another run has just added to {folder}. Run this again.")
        with replacing(folder / DESIGN_FILE) as temporary:
            temporary.write_text(design.model_dump_json(), "utf-8")
        if sheet:
            _add_rows(sheet, design, rows)
        else:
            write_table(folder / SHEET_FILE, rows)

    # These are of other checks.
    stale = [path for path in folder.glob(f"{PICTURES}/[PS]{'[0-9]' * 4}.jpg") if path.stem not in pictured]
    if len(checks) > len(kept):
        stale += estimate_files(folder / SHEET_FILE)
    for path in stale:
        path.unlink(missing_ok=True)
    return rows


def _set_aside(folder: Path) -> None:
    """Move an earlier sample's answers, with the design that they need, into a subfolder."""
    paths = [folder / name for name in (SHEET_FILE, WORKBOOK_FILE, DESIGN_FILE) if (folder / name).exists()]
    is_blank = not paths
    with suppress(SheetError):
        is_blank = is_blank or not any(AnswerSheet(folder).texts.values())
    aside = next(path for number in count(1) if not (path := folder / f"earlier-{number}").exists())
    for path in paths:
        if is_blank:
            path.unlink()
        else:
            aside.mkdir(exist_ok=True)
            path.rename(aside / path.name)


def _blank_rows(design: Design, maps: Sequence[SpeciesMap], pictured: set[str]) -> gpd.GeoDataFrame:
    """A row for each point, and for each square and counted species. A square's place is its centre."""
    checks = design.checks
    records = []
    for name, species in row_keys(design):
        check = checks[name]
        window = check.window
        records.append(
            {
                "point": name,
                "species": species or "",
                "count": "",
                "notes": "",
                "column": window.col_off + window.width // 2,
                "row": window.row_off + window.height // 2,
                "longitude": np.nan,
                "latitude": np.nan,
                "map": maps[check.map].name,
                "date": maps[check.map].date,
                "picture": picture_name(name) if name in pictured else None,
                "sample": check.tag,
            }
        )
    rows = pd.DataFrame(records)
    positions = np.array([checks[name].map for name in rows["point"]])
    crs = maps[0].grid.crs
    places = np.zeros((len(rows), 2))
    pixels = rows[["column", "row"]].to_numpy() + 0.5
    degrees = np.full_like(places, np.nan)
    for position in np.unique(positions):
        grid = maps[position].grid
        here = positions == position
        centres = np.column_stack(grid.transform @ tuple(pixels[here].T))
        places[here] = centres
        if is_on_earth(grid.crs):
            degrees[here] = reproject(centres, grid.crs, "EPSG:4326")
            if is_on_earth(crs):
                places[here] = reproject(centres, grid.crs, crs)
    rows[["longitude", "latitude"]] = degrees
    rows = rows.dropna(axis="columns", how="all")
    if not design.squares:
        rows = rows.drop(columns="count")
    return gpd.GeoDataFrame(rows, geometry=gpd.points_from_xy(*places.T), crs=crs)


def _add_rows(sheet: AnswerSheet, design: Design, rows: pd.DataFrame) -> None:
    """Add the rows and columns that a sheet lacks."""
    present = {*map(heading_key, sheet.sheet.header), *_ANSWER_COLUMNS}
    changes = {}
    for key, cells in zip(row_keys(design), as_records(rows.round(9)), strict=True):
        is_new = key not in sheet.rows
        changes[key] = {column: cell for column, cell in cells.items() if is_new or column not in present}
    sheet.save(changes)


def _plan_table(plan: pd.DataFrame, kind: object) -> Table:
    totals = plan["checks"].unique()
    rows = [
        (figure, species, *(f"±{margin:,.0f}%" for margin in margins))
        for (figure, species), margins in plan.groupby(["figure", "species"], sort=False)["margin_percent"]
    ]
    return Table(("for each", "species", *(f"{total:,} {kind}" for total in totals)), rows)
