"""`view`: one offline page to send to a colleague."""

import base64
import math
import os
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from rasterio.windows import Window

from forage.classes import GROUND, NO_DATA, UNKNOWN, ClassList, Codes, Colour, class_colours, count_classes
from forage.errors import ImageError, UsageError
from forage.evaluation.base import ALL_SPECIES
from forage.figures.error_maps import PixelOutcome
from forage.figures.pages import notebook_frame, render_page
from forage.figures.previews import encode_jpeg
from forage.geo.grid import Grid, overlap
from forage.mapping.batch import Results, each_map
from forage.mapping.species_map import (
    NO_IMAGERY,
    UNFAMILIAR_WARNING_SHARE,
    MapLike,
    SpeciesMap,
    open_map,
    photo_of,
)
from forage.outputs import refuse_existing, replacing
from forage.raster.picture import Picture
from forage.raster.reader import PictureLike
from forage.results import Part, Result, data_url

MAX_PIXELS = 16_000_000
"""About the largest picture that a phone's browser shows."""
OUTCOME_COLOURS: dict[str, Colour] = {
    "found": (255, 255, 255),
    "false positive": (240, 160, 0),
    "false negative": (0, 90, 255),
    "flower, wrong species": (110, 0, 40),
    "not labelled": (128, 128, 128),
}
"""They differ in lightness, and from blue to yellow, which colour-blind readers can see."""

_MAX_SIDE_PX = 16_000
_MOST_RINGS = 50_000
_USUAL_PAGE = "{map}.view.html"
_USUAL_COMPARISON = Path("comparison")


@dataclass(frozen=True, repr=False)
class View(Result):
    """A page at `path`, which a notebook shows in place. It has `width` by `height` pixels of the map."""

    path: Path
    width: int
    height: int
    has_photo: bool
    comparison: Path | None

    def to_dict(self) -> dict[str, Any]:
        return {
            "page": str(self.path),
            "bytes": self.path.stat().st_size,
            "width": self.width,
            "height": self.height,
            "photo": self.has_photo,
            "comparison": self.comparison and str(self.comparison),
        }

    def describe(self) -> list[Part]:
        line = f"{self.path}: {self.width:,} x {self.height:,} px, {self.path.stat().st_size / 1e6:.1f} MB"
        return [line + (f", with {self.comparison}" if self.comparison else "")]

    def _repr_html_(self) -> str:
        return notebook_frame(self.path.read_text("utf-8"))


@dataclass(frozen=True)
class _Frame:
    """The window of a map's grid that a page shows, and the (height, width) in which it is shown."""

    grid: Grid
    window: Window
    shape: tuple[int, int]

    @property
    def is_whole(self) -> bool:
        return self.window == self.grid.whole

    @property
    def reduction(self) -> float:
        return math.sqrt(self.window.width * self.window.height / math.prod(self.shape))

    @property
    def is_reduced(self) -> bool:
        return self.reduction > 1.05


def view(
    species_map: MapLike | Iterable[MapLike],
    output: str | os.PathLike[str] = _USUAL_PAGE,
    *,
    part: str | Sequence[int] | None = None,
    image: PictureLike | None = None,
    comparison: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
) -> View | Results[View]:
    """Make a page on which to pan and zoom over the photo and its species. It needs no network.

    Parameters
    ----------
    species_map
        The map. Over 16 megapixels, it is shown reduced. Several maps, or a folder, give a page each.
    output
        The page. ``{map}`` stands for the map's path without its suffixes. The default is renewed unasked.
    part
        The column, row, width and height of a part to show at full detail, in the map's pixels.
    image
        The photo, if it is no longer where it was mapped.
    comparison
        A folder that `forage.compare` wrote. Default: ``comparison``, if this map was scored there.
    overwrite
        Replace an existing `output`.
    """
    window = None if part is None else _parse_part(part)
    is_usual = str(output) == _USUAL_PAGE
    if window and is_usual:
        output = f"{{map}}.x{window.col_off}_y{window.row_off}.view.html"

    def make(one: SpeciesMap) -> View:
        path = one.files.output(output)
        if path.suffix.lower() not in (".html", ".htm"):
            raise UsageError(f"The output is {path}, but the view is a web page. End its name with .html.")
        refuse_existing(path, overwrite or is_usual)
        frame = _frame(one, window)
        overlays = _overlays_of(one, Path(comparison or _USUAL_COMPARISON))
        if comparison and not overlays:
            raise ImageError(f"{comparison} has no overlay of {one.path} as it is now. Run `forage compare`.")
        photo = photo_of(one, image)
        with replacing(path) as temporary:
            temporary.write_text(_page(one, frame, photo, overlays), "utf-8")
        height, width = frame.shape
        return View(path, width, height, photo is not None, overlays[0].path if overlays else None)

    return each_map(species_map, output, make)


def _parse_part(part: str | Sequence[int]) -> Window:
    try:
        return Window(*map(int, part.split(",") if isinstance(part, str) else part))
    except (TypeError, ValueError):
        raise UsageError(
            f"--part is {part}. Give a column, row, width and height in pixels, such as 8000,6000,2000,1500."
        ) from None


def _frame(species_map: SpeciesMap, part: Window | None) -> _Frame:
    grid = species_map.grid
    if part is None:
        fitted = grid.fitted(_MAX_SIDE_PX)
        side = int(max(fitted.shape) * min(1, math.sqrt(MAX_PIXELS / (fitted.width * fitted.height))))
        return _Frame(grid, grid.whole, grid.fitted(side).shape)
    if (window := overlap(part, grid.whole)) is None:
        raise UsageError(
            f"--part lies outside {species_map.path}, which is {grid.width:,} x {grid.height:,} px."
        )
    if window.width * window.height > MAX_PIXELS or max(window.width, window.height) > _MAX_SIDE_PX:
        raise UsageError(
            f"--part is {window.width:,} x {window.height:,} px, but a page holds {MAX_PIXELS / 1e6:g} "
            f"megapixels, and {_MAX_SIDE_PX:,} px a side. Give a smaller part."
        )
    return _Frame(grid, window, (window.height, window.width))


def _overlays_of(species_map: SpeciesMap, folder: Path) -> list[SpeciesMap]:
    """The newest comparison's overlay for all species, then each species' own. None if the map changed."""
    suffix = f".overlay.{ALL_SPECIES}.tif"
    paths = sorted(folder.rglob(f"[!.]*{suffix}"), key=os.path.getmtime, reverse=True)
    scored = species_map.file_digest() if paths else None
    for overall in map(open_map, paths):
        if overall.tags.get("SCORED") == scored:
            stem = overall.path.name.removesuffix(suffix) + ".overlay."
            beside = (
                path for path in sorted(overall.path.parent.glob("*.tif")) if path.name.startswith(stem)
            )
            return [overall, *(open_map(path) for path in beside if path != overall.path)]
    return []


def _page(species_map: SpeciesMap, frame: _Frame, photo: Picture | None, overlays: list[SpeciesMap]) -> str:
    # Labels may have species that the model doesn't know.
    classes = ClassList([*species_map.classes, *(overlay.tags["SPECIES"] for overlay in overlays[1:])])
    colours = [*species_map.colours, *class_colours(classes.names)[len(species_map.colours) :]]
    rasters = {"mapped": species_map.sample(frame.window, frame.shape)}
    if overlays:
        rasters |= _two_sides(overlays, classes, frame)
    counts, rings = _blooms(species_map, frame)

    across, down = frame.grid.pixel_size_m or (1, 1)
    scene = {
        "extent": (frame.window.width * across, frame.window.height * down),
        "unit": "m" if frame.grid.gsd_m else "px",
        "window": frame.window.flatten(),
        "shape": frame.shape,
        "photo": photo and _photo_url(photo, frame),
        "names": classes.names,
        "colours": colours,
        "outcomes": OUTCOME_COLOURS,
        # Codes, coloured in the browser, take the same room whatever the number of species.
        "rasters": {
            name: base64.b64encode(zlib.compress(codes.tobytes())).decode() for name, codes in rasters.items()
        },
        "blooms": rings,
    }
    return render_page(
        "viewer.html",
        title=", ".join(filter(None, [species_map.name, species_map.site, species_map.date])),
        scene=scene,
        figures=_figures(species_map, frame, rasters["mapped"], counts),
        outcomes=OUTCOME_COLOURS if overlays else {},
        notes=_notes(species_map, frame),
        is_reduced=frame.is_reduced,
    )


def _blooms(species_map: SpeciesMap, frame: _Frame) -> tuple[list[int], list[list[float]]]:
    """The count by code and, unless they are too many to show, each bloom's column, row and code."""
    if frame.is_whole:
        counts = [area["count"] or 0 for area in species_map.areas.values()]
        if sum(counts) > _MOST_RINGS:
            return counts, []
    blooms = species_map.blooms(frame.window)
    rings = (
        np.c_[blooms.columns, blooms.rows, blooms.codes].round(1).tolist()
        if len(blooms) <= _MOST_RINGS
        else []
    )
    return np.bincount(blooms.codes, minlength=len(species_map.classes)).tolist(), rings


def _photo_url(photo: Picture, frame: _Frame) -> str:
    if frame.is_whole:
        photo = photo.overview(frame.reduction) or photo
        jpeg = encode_jpeg(photo.thumbnail(max(frame.shape)).shown(NO_IMAGERY), 80)
    else:
        jpeg = encode_jpeg(photo.read(frame.window).shown(NO_IMAGERY), 90, fine_colour=True)
    return data_url(jpeg, "image/jpeg")


def _two_sides(overlays: list[SpeciesMap], classes: ClassList, frame: _Frame) -> dict[str, Codes]:
    """What was labelled and what was scored at each pixel, from which the page finds any species' errors."""
    overall = overlays[0].sample(frame.window, frame.shape)
    labelled = np.where(overall == PixelOutcome.UNLABELLED, UNKNOWN, GROUND).astype(np.uint8)
    scored = np.where(overall == PixelOutcome.NO_DATA, NO_DATA, GROUND).astype(np.uint8)
    for overlay in overlays[1:]:
        outcomes = overlay.sample(frame.window, frame.shape)
        code = classes.code(overlay.tags["SPECIES"])
        labelled[(outcomes == PixelOutcome.BOTH) | (outcomes == PixelOutcome.FALSE_NEGATIVE)] = code
        scored[(outcomes == PixelOutcome.BOTH) | (outcomes == PixelOutcome.FALSE_POSITIVE)] = code
    return {"labelled": labelled, "scored": scored}


def _figures(species_map: SpeciesMap, frame: _Frame, mapped: Codes, blooms: list[int]) -> list[list[str]]:
    """By code: each class's area, cover and, if it is counted, blooms."""
    pixels = species_map.pixel_counts if frame.is_whole else count_classes(mapped, len(species_map.classes))
    pixel_area_m2 = frame.grid.pixel_area_m2
    figures = []
    for code, name in enumerate(species_map.classes):
        area = pixels[code] * (pixel_area_m2 or 1)
        amount = f"{area:,.0f}" if area >= 100 else f"{area:.3g}"
        own = [f"{amount} {'m²' if pixel_area_m2 else 'px'}", f"{pixels[code] / max(pixels.sum(), 1):.2%}"]
        figures.append([*own, f"{blooms[code]:,} blooms"] if name in species_map.counted else own)
    return figures


def _notes(species_map: SpeciesMap, frame: _Frame) -> list[str]:
    column, row, width, height = frame.window.flatten()
    shown = (
        "the whole map"
        if frame.is_whole
        else f"this part ({width:,} x {height:,} px from column {column:,}, row {row:,})"
    )
    notes = [f"The figures are for {shown}, unadjusted for the map's errors."]
    if (species_map.unfamiliar_share or 0) > UNFAMILIAR_WARNING_SHARE:
        notes.append(
            f"{species_map.unfamiliar_share:.0%} of the map is unlike what its model was trained on."
        )
    if frame.is_reduced:
        notes.append(
            f"Shown at 1:{frame.reduction:.2g} of the map's resolution, so small blooms may be missing."
        )
    return notes
