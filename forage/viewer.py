"""`view`: one offline page to send to a colleague."""

import base64
import math
import os
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from forage.classes import GROUND, Colour
from forage.errors import ImageError, UsageError
from forage.evaluation.report import ALL_SPECIES
from forage.figures.error_maps import PixelOutcome
from forage.figures.pages import notebook_frame, render_page
from forage.figures.previews import encode_jpeg
from forage.geo.grid import Grid
from forage.mapping.species_map import NO_IMAGERY, MapLike, SpeciesMap, open_map, photo_of
from forage.outputs import refuse_existing, replacing
from forage.raster.reader import PictureLike
from forage.results import Part, Result, data_url

MAX_PIXELS = 16_000_000
"""About the largest picture that a phone's browser shows."""
_MAX_SIDE_PX = 16_000
_USUAL_PAGE = "{map}.view.html"
_USUAL_COMPARISON = Path("comparison")
_OUTCOMES_SHOWN = (
    PixelOutcome.BOTH,
    PixelOutcome.FALSE_POSITIVE,
    PixelOutcome.FALSE_NEGATIVE,
    PixelOutcome.WRONG_SPECIES,
    PixelOutcome.UNLABELLED,
)


@dataclass(frozen=True)
class Entry:
    """A line of the legend, and the code that it stands for in a layer."""

    code: int
    name: str
    colour: Colour
    figures: Sequence[str] = ()


@dataclass(frozen=True)
class Layer:
    """(height, width) codes spanning the whole map. Those without an entry are clear."""

    title: str
    codes: NDArray[np.uint8]
    entries: Sequence[Entry]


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


def view(
    species_map: MapLike,
    output: str | os.PathLike[str] = _USUAL_PAGE,
    *,
    image: PictureLike | None = None,
    comparison: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
) -> View:
    """Make a page on which to pan and zoom over the photo and its species. It needs no network.

    Parameters
    ----------
    species_map
        The map. Over 16 megapixels, it is shown reduced.
    output
        The page. ``{map}`` stands for the map's path without its suffixes. The default is renewed unasked.
    image
        The photo, if it is no longer where it was mapped.
    comparison
        A folder that `forage.compare` wrote. Default: ``comparison``, if this map was scored there.
    overwrite
        Replace an existing `output`.
    """
    species_map = open_map(species_map)
    grid = species_map.grid
    path = species_map.files.output(output)
    if path.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"The output is {path}, but the view is a web page. End its name with .html.")
    refuse_existing(path, overwrite or str(output) == _USUAL_PAGE)
    overlay = _overlay_of(species_map, Path(comparison or _USUAL_COMPARISON))
    if comparison and not overlay:
        raise ImageError(
            f"{comparison} has no overlay of {species_map.path} as it is now. Run `forage compare`."
        )
    photo = photo_of(species_map, image)

    side = _longest_side_px(grid)
    shown = grid.fitted(side)
    layers = [Layer("Species", species_map.thumbnail(side), _species_entries(species_map))]
    if overlay:
        entries = [Entry(int(code), overlay.classes[code], overlay.colours[code]) for code in _OUTCOMES_SHOWN]
        layers.append(Layer("Against the labels", overlay.thumbnail(side), entries))
    across, down = grid.pixel_size_m or (1, 1)
    page = _page(
        title=", ".join(filter(None, [species_map.name, species_map.site, species_map.date])),
        photo=None if photo is None else photo.thumbnail(side).shown(NO_IMAGERY),
        layers=layers,
        extent=(grid.width * across, grid.height * down),
        unit="m" if grid.gsd_m else "px",
        notes=_notes(species_map, shown),
    )
    with replacing(path) as temporary:
        temporary.write_text(page, "utf-8")
    return View(path, shown.width, shown.height, photo is not None, overlay.path if overlay else None)


def _longest_side_px(grid: Grid) -> int:
    fitted = grid.fitted(_MAX_SIDE_PX)
    return int(max(fitted.shape) * min(1, math.sqrt(MAX_PIXELS / (fitted.width * fitted.height))))


def _overlay_of(species_map: SpeciesMap, folder: Path) -> SpeciesMap | None:
    """The newest all-species overlay of this map in or under a folder, unless the map is newer still."""
    paths = [
        path
        for path in folder.rglob(f"[!.]*.overlay.{ALL_SPECIES}.tif")
        if _modified(path) >= _modified(species_map.path)
    ]
    overlays = map(open_map, sorted(paths, key=_modified, reverse=True))
    return next(
        (each for each in overlays if each.tags.get("SCORED") == str(species_map.path.resolve())), None
    )


def _modified(path: Path) -> int:
    return path.stat().st_mtime_ns


def _species_entries(species_map: SpeciesMap) -> list[Entry]:
    counts = species_map.pixel_counts
    pixel_area_m2 = species_map.grid.pixel_area_m2
    entries = []
    for code, name in list(enumerate(species_map.classes))[GROUND + 1 :]:
        area = counts[code] * (pixel_area_m2 or 1)
        share = counts[code] / max(counts.sum(), 1)
        amount = f"{area:,.0f}" if area >= 100 else f"{area:.3g}"
        figures = [f"{amount} {'m²' if pixel_area_m2 else 'px'}", f"{share:.2%}"]
        if share <= (species_map.false_alarm_rate.get(name) or 0):
            name += " (not detected)"
        entries.append(Entry(code, name, species_map.colours[code], figures))
    return entries


def _notes(species_map: SpeciesMap, shown: Grid) -> list[str]:
    notes = ["Areas and cover are pixel counts of the whole map, unadjusted for its errors."]
    if species_map.false_alarm_rate:
        notes.append("A species is not detected where the model's false alarms alone would give as much.")
    reduction = math.sqrt(species_map.grid.width * species_map.grid.height / (shown.width * shown.height))
    if reduction > 1.05:
        notes.append(
            f"Shown at 1:{reduction:.2g} of the map's resolution, so the smallest blooms may be missing."
        )
    return notes


def _page(
    *,
    title: str,
    photo: NDArray[np.uint8] | None,
    layers: Sequence[Layer],
    extent: tuple[float, float],
    unit: str,
    notes: Sequence[str],
) -> str:
    """One HTML file that needs nothing else.

    Parameters
    ----------
    photo
        (height, width, 3) RGB, spanning the whole map.
    layers
        The first is shown, and the reader can switch to the others.
    extent, unit
        The map's width and height, for the scale bar, in ``"m"`` or ``"px"``.
    """
    scene = {
        "extent": extent,
        "unit": unit,
        "photo": None if photo is None else data_url(encode_jpeg(photo, 80), "image/jpeg"),
        "layers": [
            {
                "height": layer.codes.shape[0],
                "width": layer.codes.shape[1],
                # Codes, coloured in the browser, take the same room whatever the number of species.
                "deflated": base64.b64encode(zlib.compress(layer.codes.tobytes())).decode(),
                "colours": {entry.code: entry.colour for entry in layer.entries},
            }
            for layer in layers
        ],
    }
    return render_page("viewer.html", title=title, scene=scene, layers=layers, notes=notes)
