"""`sample`: random check points, from which `estimate` gets areas that can be published."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import geopandas as gpd
import numpy as np
import pandas as pd
from rasterio.windows import Window

from forage.classes import GROUND, GROUND_NAME
from forage.errors import ImageError, UsageError
from forage.estimation.design import (
    DESIGN_FILE,
    FIRST_SPECIES,
    MAX_POINTS,
    Design,
    Strata,
    allocate,
    map_digest,
    planned_margins,
    points_needed,
)
from forage.estimation.estimate import OTHER, UNSURE
from forage.figures.pages import render_page
from forage.figures.previews import Image, encode_jpeg
from forage.geo.crs import area_unit
from forage.geo.grid import Grid, is_on_earth
from forage.mapping.species_map import NO_IMAGERY, MapLike, SpeciesMap, open_map, photo_of
from forage.outputs import refuse_existing, replacing_all
from forage.progress import progress
from forage.raster.picture import Picture
from forage.raster.reader import PictureLike
from forage.results import Part, Result
from forage.tables.frames import as_records, brief, write_table

SHEET_FILE = "checks.csv"
PAGE_FILE = "points.html"
PICTURES = "pictures"

_CLOSE_UP_PX = 41
_ZOOM = 7
SURROUNDINGS_PX = _CLOSE_UP_PX * _ZOOM
_GUTTER_PX = 6
_ARMS = ((1, 0), (-1, 0), (0, 1), (0, -1))


def check_point_jpeg(surroundings: Image) -> bytes:
    """A square of `SURROUNDINGS_PX` and a close-up, each with sights that leave the middle pixel bare."""
    middle = SURROUNDINGS_PX // 2
    near = slice(middle - _CLOSE_UP_PX // 2, middle + _CLOSE_UP_PX // 2 + 1)
    close_up = surroundings[near, near].repeat(_ZOOM, axis=0).repeat(_ZOOM, axis=1)
    panels = surroundings.copy(), close_up
    for panel in panels:
        for colour, thickness in (((0, 0, 0), 3), ((255, 255, 255), 1)):
            for across, down in _ARMS:
                start, end = (
                    (middle + across * reach, middle + down * reach) for reach in (_ZOOM, 4 * _ZOOM)
                )
                cv2.line(panel, start, end, colour, thickness)
    picture = np.hstack([panels[0], np.full((SURROUNDINGS_PX, _GUTTER_PX, 3), 255, np.uint8), panels[1]])
    return encode_jpeg(picture, 90, fine_colour=True)


@dataclass(frozen=True, eq=False, repr=False)
class Sample(Result):
    """Check points, waiting for answers.

    Attributes
    ----------
    points
        The rows of the sheet, with their places. Like the sheet, they don't tell what the map says.
    strata
        Each stratum's area and points; for a species, also the "±" to expect, and how many points the whole
        sample needs for `margin_percent`.
    """

    folder: Path
    points: gpd.GeoDataFrame
    strata: pd.DataFrame
    margin_percent: float

    @property
    def sheet(self) -> Path:
        """The sheet to fill in."""
        return self.folder / SHEET_FILE

    def to_dict(self) -> dict[str, Any]:
        plan = {"points": len(self.points), "margin_percent": self.margin_percent}
        return {"sheet": str(self.sheet), **plan, "strata": as_records(self.strata)}

    def describe(self) -> list[Part]:
        needed = int(self.strata["points_needed"].fillna(0).max())
        advice = f"±{self.margin_percent:g}% on every species' area needs about {needed:,} points"
        advice += f": draw more with --points (up to {MAX_POINTS:,})." if needed > len(self.points) else "."
        guide = f"the pictures in {self.folder / PAGE_FILE}" if "picture" in self.points else "the photo"
        steps = f"Fill in the species column of {self.sheet} from {guide}, then run `forage estimate` on it."
        return [
            *brief(f"{len(self.points):,} check points", self.strata),
            f"{advice}\n{steps}" if needed else steps,
        ]


def sample(
    species_map: MapLike,
    output: str | os.PathLike[str] = "{map}.sample",
    *,
    points: int | None = None,
    margin_percent: float = 25,
    image: PictureLike | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> Sample:
    """Draw stratified random check points, with a picture of each and a sheet that hides the map's answer.

    Parameters
    ----------
    species_map
        The map.
    output
        A folder. ``{map}`` stands for the map's path without its suffixes.
    points
        How many. Default: as many as `margin_percent` needs, from 50 a stratum up to 600.
    margin_percent
        The "±" wanted for each species, as a share of its area.
    image
        The photo, if it is no longer where it was mapped.
    seed
        The same seed draws the same points.
    overwrite
        Replace an earlier sample, and any answers in its sheet.
    """
    if not 1 <= margin_percent <= 100:
        raise UsageError(f"--margin-percent is {margin_percent:g}. Give a percentage from 1 to 100.")
    species_map = open_map(species_map)
    folder = species_map.files.output(output)
    for name in (SHEET_FILE, DESIGN_FILE, PAGE_FILE):
        refuse_existing(folder / name, overwrite)
    photo, strata, grid = photo_of(species_map, image), Strata(species_map), species_map.grid
    if not strata.sizes.any():
        raise ImageError(f"{species_map.path} has no mapped pixel to check. Give a map with imagery.")

    allocation = allocate(strata.sizes, points, margin_percent / 100)
    columns, rows, stratum = strata.draw(allocation, np.random.default_rng(seed)).T
    names = [f"P{number:04}" for number in range(1, len(rows) + 1)]
    design = Design(
        map_name=species_map.name,
        map_sha256=map_digest(species_map),
        classes=species_map.classes,
        colours=species_map.colours,
        pixel_area_m2=grid.pixel_area_m2,
        stratum_pixels=tuple(strata.sizes.tolist()),
        seed=seed,
        points=dict(zip(names, stratum.tolist(), strict=True)),
    )
    sheet = _placed(
        pd.DataFrame({"point": names, "species": "", "notes": "", "column": columns, "row": rows}), grid
    )
    if photo:
        sheet["picture"] = [f"{PICTURES}/{name}.jpg" for name in names]
    sheet["sample"] = design.tag
    _write(folder, sheet, design, species_map, photo)

    plan = pd.DataFrame(
        {"stratum": strata.names, f"area_{area_unit(grid)}": strata.sizes * (grid.pixel_area_m2 or 1)}
    )
    plan["points"] = allocation
    plan.loc[FIRST_SPECIES:, "expected_margin_percent"] = 100 * planned_margins(strata.sizes, allocation)
    needed = pd.Series(points_needed(strata.sizes, margin_percent / 100), plan.index[FIRST_SPECIES:], "Int64")
    return Sample(folder, sheet, plan.assign(points_needed=needed[needed > 0]), margin_percent)


def _placed(sheet: pd.DataFrame, grid: Grid) -> gpd.GeoDataFrame:
    centres = gpd.points_from_xy(*grid.transform @ (sheet["column"] + 0.5, sheet["row"] + 0.5), crs=grid.crs)
    if is_on_earth(grid.crs):
        degrees = centres.to_crs(4326)
        sheet = sheet.assign(longitude=degrees.x, latitude=degrees.y)
    return gpd.GeoDataFrame(sheet, geometry=centres)


def _write(
    folder: Path, sheet: pd.DataFrame, design: Design, species_map: SpeciesMap, photo: Picture | None
) -> None:
    pictures = dict(zip(sheet["point"], sheet["picture"], strict=True)) if photo else {}
    names = [*pictures.values(), *([PAGE_FILE] if photo else []), DESIGN_FILE, SHEET_FILE]
    with replacing_all([folder / name for name in names]) as temporaries:
        if photo:
            for index, jpeg in _pictures(photo, sheet):
                temporaries[index].write_bytes(jpeg)
            answers = dict.fromkeys(species_map.classes[GROUND + 1 :], "a plant of it in bloom") | {
                GROUND_NAME: "anything that is not in bloom",
                OTHER: "a flower of any other species",
                UNSURE: "can't be told; such points are left out, so use it rarely",
            }
            title = f"Check points of {species_map.name}"
            page = render_page(
                "check_points.html", title=title, sheet=SHEET_FILE, answers=answers, pictures=pictures
            )
            temporaries[-3].write_text(page, "utf-8")
        temporaries[-2].write_text(design.model_dump_json(), "utf-8")
        write_table(temporaries[-1], sheet)
    # Pictures of an earlier sample would show other places under these points' names.
    for stale in {folder / PAGE_FILE, *folder.glob(f"{PICTURES}/P{'[0-9]' * 4}.jpg")} - {
        folder / name for name in names
    }:
        stale.unlink(missing_ok=True)


def _pictures(photo: Picture, sheet: pd.DataFrame) -> Iterator[tuple[int, bytes]]:
    """Each row's picture, from the top of the photo down, so that a JPEG or strips are decoded once."""
    corners = sheet[["column", "row"]].sort_values("row") - SURROUNDINGS_PX // 2
    size = np.minimum(SURROUNDINGS_PX, [photo.grid.width, photo.grid.height])
    inside = corners.to_numpy().clip(0, [photo.grid.width, photo.grid.height] - size)
    excerpts = photo.excerpts([Window(*corner, *size.tolist()) for corner in inside.tolist()])
    with progress("Cutting pictures", len(sheet)) as advance:
        for (index, left, top), excerpt in zip(corners.itertuples(), excerpts, strict=True):
            surroundings = excerpt.read(Window(left, top, SURROUNDINGS_PX, SURROUNDINGS_PX))
            yield index, check_point_jpeg(surroundings.shown(NO_IMAGERY))
            advance(1)
