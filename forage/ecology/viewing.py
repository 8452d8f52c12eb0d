"""`view`: one offline page to send to a colleague."""

import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from forage.classes import GROUND
from forage.display import Part, Result
from forage.ecology.photos import NO_IMAGERY, photo_of
from forage.errors import ImageError, UsageError
from forage.figures.overlay import Verdict
from forage.figures.pages import notebook_frame
from forage.figures.viewer import Entry, Layer, viewer_page
from forage.imagery import Grid, PictureLike
from forage.mapping import MapLike, SpeciesMap, open_map
from forage.outputs import refuse_existing, replacing
from forage.scoring.report import ALL_SPECIES

MAX_PIXELS = 16_000_000
"""About the largest picture that a phone's browser shows."""
_MAX_SIDE_PX = 16_000
_USUAL_PAGE = "{map}.view.html"
_USUAL_COMPARISON = Path("comparison")
_VERDICTS_SHOWN = (
    Verdict.BOTH,
    Verdict.FALSE_POSITIVE,
    Verdict.FALSE_NEGATIVE,
    Verdict.WRONG_SPECIES,
    Verdict.UNLABELLED,
)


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

    square = grid.fitted(_MAX_SIDE_PX)
    side = int(max(square.shape) * min(1, math.sqrt(MAX_PIXELS / (square.width * square.height))))
    shown = grid.fitted(side)
    layers = [Layer("Species", species_map.thumbnail(side), _species_entries(species_map))]
    if overlay:
        entries = [Entry(int(code), overlay.classes[code], overlay.colours[code]) for code in _VERDICTS_SHOWN]
        layers.append(Layer("Against the labels", overlay.thumbnail(side), entries))
    across, down = grid.pixel_size_m or (1, 1)
    page = viewer_page(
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
    counts, pixel_area_m2 = species_map.pixel_counts, species_map.grid.pixel_area_m2
    entries = []
    for code, name in list(enumerate(species_map.classes))[GROUND + 1 :]:
        area, share = counts[code] * (pixel_area_m2 or 1), counts[code] / max(counts.sum(), 1)
        amount = f"{area:,.0f}" if area >= 100 else f"{area:.3g}"
        figures = f"{amount} {'m²' if pixel_area_m2 else 'px'}", f"{share:.2%}"
        is_false_alarms = share <= (species_map.false_alarm_rate.get(name) or 0)
        entries.append(
            Entry(code, name + " (not detected)" * bool(is_false_alarms), species_map.colours[code], figures)
        )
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
