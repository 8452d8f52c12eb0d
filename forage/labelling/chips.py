"""`chips`: from mosaics to small pictures that LabelMe can open."""

import datetime as dt
import json
import logging
import os
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, PngImagePlugin
from rasterio.windows import Window

from forage.errors import ImageError, OutputError, UsageError
from forage.figures.error_maps import contact_sheet
from forage.figures.previews import encode_png
from forage.geo.grid import overlap
from forage.labelling.drafts import draft
from forage.labelling.selection import Look, choose, look_at
from forage.labels.annotations import CHECKED_FLAG, COMPLETE_FLAG, PNG_KEY, Chip
from forage.mapping.batch import Images, Input, find_inputs
from forage.models.model import Model, load_model
from forage.outputs import needed, replacing_all, safe_name
from forage.parallel import run_on, thread_count, thread_pool
from forage.progress import progress
from forage.raster.picture import Picture
from forage.raster.reader import Bands, open_picture
from forage.results import Part, Result, Table

log = logging.getLogger(__name__)


_THUMBNAIL_PX, _ACROSS, _MOST_SHOWN = 200, 5, 40


@dataclass(frozen=True)
class CutChip:
    """A chip's file and place. The rest is None unless a model chose it."""

    path: Path
    place: Chip
    uncertainty: float | None = None
    unfamiliar_share: float | None = None
    drafted_shapes: int | None = None

    def to_dict(self) -> dict[str, Any]:
        column, row, width, height = self.place.window.flatten()
        place = {
            "mosaic": str(self.place.mosaic),
            "column": column,
            "row": row,
            "width": width,
            "height": height,
        }
        return (
            {name: value for name, value in vars(self).items() if name != "place"}
            | place
            | {"path": str(self.path)}
        )


@dataclass(frozen=True)
class Chips(Result):
    """New chips, the most useful first, and how many the folder already had of the same mosaics."""

    folder: Path
    chips: tuple[CutChip, ...]
    earlier: int = 0

    def describe(self) -> list[Part]:
        kept = f", beside the {self.earlier} already there" if self.earlier else ""
        heading = f"Chips cut into {self.folder}{kept}: {len(self.chips)}. The most useful come first."
        folder = shlex.quote(str(self.folder))
        steps = f"  labelme {folder} --flags {COMPLETE_FLAG}\n  forage train {folder}"
        if self.chips[0].drafted_shapes is None:
            table = Table(["chip"], [[chip.path.name] for chip in self.chips])
            advice = f"Outline every plant in bloom. Where there is none, tick {COMPLETE_FLAG!r} and save."
        else:
            rows = [
                [chip.path.name, chip.uncertainty, chip.unfamiliar_share, chip.drafted_shapes]
                for chip in self.chips
            ]
            table = Table(["chip", "uncertainty", "unfamiliar share", "drafted shapes"], rows)
            advice = f"A draft is used only once you have corrected it and ticked {CHECKED_FLAG!r}."
            steps += " --overwrite"
        return [heading, table, f"{advice}\n{steps}"]

    def to_dict(self) -> dict[str, Any]:
        return {
            "folder": str(self.folder),
            "earlier": self.earlier,
            "chips": [chip.to_dict() for chip in self.chips],
        }

    def illustration(self) -> bytes:
        tiles = [
            (f"column {chip.place.window.col_off}, row {chip.place.window.row_off}", _thumbnail(chip.path))
            for chip in self.chips[:_MOST_SHOWN]
        ]
        return encode_png(contact_sheet(tiles, _ACROSS))


def _thumbnail(path: Path) -> NDArray[np.uint8]:
    with Image.open(path) as picture:
        picture.thumbnail((_THUMBNAIL_PX, _THUMBNAIL_PX))
        return np.asarray(picture.convert("RGB"))


MIN_SIZE_PX, MAX_SIZE_PX = 64, 8192
MAX_PLACES = 2000
"""With more places than this, or than hold the pixels below, a random sample of them is looked at."""
_MOST_PX, _MOST_PX_DEEP = 2_100_000_000, 210_000_000


@dataclass(frozen=True)
class _Place:
    picture: Picture
    chip: Chip
    taken: bool
    """It was cut before, or trained on."""

    @property
    def stem(self) -> str:
        """The fingerprint tells apart mosaics of one name, in this run and in later ones."""
        column, row, _, _ = self.chip.window.flatten()
        return f"{safe_name(self.picture.name)}-{self.picture.fingerprint[:6]}_x{column}_y{row}"


def chips(
    images: Images,
    model: str | os.PathLike[str] | Model | None = None,
    output: str | os.PathLike[str] = "chips",
    *,
    count: int = 20,
    size_px: int = 1024,
    seed: int = 0,
    threads: int | None = None,
    site: str | None = None,
    date: str | dt.date | None = None,
    bands: Bands = None,
    gsd_cm: float | None = None,
    full_scale: float | None = None,
) -> Chips:
    """Cut chips to label, each of which remembers its place in its mosaic.

    Running it again adds chips of other places. Nothing in `output` is ever changed.

    Parameters
    ----------
    images
        Mosaics, in any form that `map` takes.
    model
        Prefer places where this model is uncertain or on unfamiliar ground, and draft their labels.
        Default: no model. Places are then chosen for their variety alone.
    output
        The folder for the chips.
    count
        How many to add, over all the mosaics.
    size_px
        The side of a chip, in the mosaic's pixels.
    seed
        Of the sample of places, where there are too many to look at all.
    threads, site, date, bands, gsd_cm, full_scale
        As for `map`.
    """
    if count < 1 or not MIN_SIZE_PX <= size_px <= MAX_SIZE_PX:
        raise UsageError(
            f"--count must be at least 1, and --size-px between {MIN_SIZE_PX} and {MAX_SIZE_PX} pixels."
        )
    folder, threads = needed(output), thread_count(threads)
    if model is not None:
        model = load_model(model)
        full_scale = full_scale or model.full_scale or 255
        log.info("Choosing and drafting with %s", model.path or "the model given")
    inputs = find_inputs(images, site, date)
    pictures = [
        open_picture(each.source, bands=bands, gsd_cm=gsd_cm, full_scale=full_scale) for each in inputs
    ]
    # A copy of a mosaic has the same places.
    mosaics = {picture.fingerprint: (picture, each) for picture, each in zip(pictures, inputs, strict=True)}
    earlier = [chip for chip in map(Chip.of, folder.rglob("*.png")) if chip and chip.fingerprint in mosaics]
    stems = {path.stem for path in folder.glob("*")}
    places = [
        replace(place, taken=place.taken or place.stem in stems)
        for picture, flight in mosaics.values()
        for place in _places(picture, flight, size_px, earlier, model)
    ]
    most_px = _MOST_PX_DEEP if model and model.predictor.kind == "deep" else _MOST_PX
    most = max(count, min(MAX_PLACES, most_px // size_px**2))
    seen = _survey(_sampled(places, most, seed), model, threads)
    if all(place.taken for place, _ in seen):
        left = "has all been cut or trained on already" if seen else "has no place that is mostly imagery"
        raise ImageError(
            f"{', '.join(map(str, pictures[:3]))} {left}. Give another mosaic, or a smaller --size-px."
        )
    chosen = choose([look for _, look in seen], [place.taken for place, _ in seen], count)
    if len(chosen) < count:
        log.warning(
            "There is room for only %d of %d new chips. A smaller --size-px gives more.", len(chosen), count
        )
    return Chips(folder, _write(folder, [seen[index] for index in chosen], model), len(earlier))


def _places(
    picture: Picture, flight: Input, size_px: int, earlier: list[Chip], model: Model | None
) -> Iterator[_Place]:
    """Squares that don't overlap, so that no pixel is labelled twice. Slivers at the rim are left out."""
    grid = picture.grid
    used = [chip.window for chip in earlier if chip.fingerprint == picture.fingerprint]
    for footprint in model.footprints if model else ():
        if footprint.fingerprint == picture.fingerprint:
            used += [Window(*box) for box in footprint.boxes]
    taken = {
        tile
        for window in used
        if (part := overlap(window, grid.whole))
        for tile in grid.tiles_under(part, size_px)
    }
    mosaic = picture.path or Path(picture.name)
    for window in grid.windows(size_px):
        if 2 * window.width >= min(size_px, grid.width) and 2 * window.height >= min(size_px, grid.height):
            chip = Chip(
                mosaic, picture.fingerprint, grid, window, picture.full_scale, flight.site, flight.date
            )
            yield _Place(picture, chip, window in taken)


def _sampled(places: list[_Place], most: int, seed: int) -> list[_Place]:
    """Up to `most` free places, and as many taken ones, in their order."""
    taken = np.array([place.taken for place in places])
    rng = np.random.default_rng(seed)
    kept = [rng.permutation(np.flatnonzero(kind))[:most] for kind in (~taken, taken)]
    return [places[index] for index in np.sort(np.concatenate(kept))]


def _survey(places: list[_Place], model: Model | None, threads: int) -> list[tuple[_Place, Look]]:
    """The places that are mostly imagery, in their order, with what each looks like."""

    def look(index: int, excerpt: Picture) -> tuple[int, Look | None]:
        return index, look_at(excerpt, places[index].chip.window, model)

    by_picture = (list(group) for _, group in groupby(places, lambda place: place.picture.fingerprint))
    excerpts = chain.from_iterable(
        own[0].picture.excerpts([place.chip.window for place in own]) for own in by_picture
    )
    tasks = (partial(look, index, excerpt) for index, excerpt in enumerate(excerpts))
    looks: list[Look | None] = [None] * len(places)
    with thread_pool(threads) as pool, progress("Looking over the places", len(places)) as advance:
        for index, found in run_on(pool, lambda: threads, tasks):
            looks[index] = found
            advance(1)
    return [(place, found) for place, found in zip(places, looks, strict=True) if found]


def _write(folder: Path, chosen: list[tuple[_Place, Look]], model: Model | None) -> tuple[CutChip, ...]:
    suffixes = (".json", ".png") if model else (".png",)
    paths = [folder / (place.stem + suffix) for place, _ in chosen for suffix in suffixes]
    cut = []
    with replacing_all(paths) as temporaries, progress("Cutting chips", len(chosen)) as advance:
        temporary = dict(zip(paths, temporaries, strict=True))
        for place, look in chosen:
            png, shapes = folder / f"{place.stem}.png", None
            _write_png(temporary[png], place, folder)
            if model:
                document = draft(model, place.picture, place.chip.window, png.name)
                temporary[png.with_suffix(".json")].write_text(json.dumps(document, indent=1))
                shapes = len(document["shapes"])
            cut.append(CutChip(png, place.chip, look.uncertainty, look.unfamiliar_share, shapes))
            advance(1)
        # Another run, or a person, may have been at work in the folder meanwhile.
        if arrived := next(filter(Path.exists, paths), None):
            raise OutputError(f"{arrived} appeared while chips were being cut. Run this again.")
    return tuple(cut)


def _write_png(path: Path, place: _Place, folder: Path) -> None:
    rgb, valid = place.picture.read(place.chip.window)
    bands = [*rgb] if valid.all() else [*rgb, valid.astype(np.uint8) * 255]
    record = PngImagePlugin.PngInfo()
    record.add_text(PNG_KEY, place.chip.to_text(folder))
    Image.fromarray(np.dstack(bands)).save(path, pnginfo=record, compress_level=1)
