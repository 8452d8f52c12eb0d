"""The whole job from start to end, on meadows generated for the purpose."""

import json
import logging
import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rasterio import Affine
from rasterio.crs import CRS

from forage.errors import OutputError
from forage.evaluation.agreement import Agreement
from forage.evaluation.compare import compare
from forage.evaluation.report import Comparison
from forage.geo.grid import Grid
from forage.mapping.map import map
from forage.mapping.species_map import SpeciesMap, find_maps
from forage.outputs import replacing
from forage.raster.writer import write_raster
from forage.results import Part, Result
from forage.synthetic.canvas import Canvas, Floats, Scene, draw_ground
from forage.synthetic.shrubs import (
    POPPY,
    Foliage,
    Kind,
    Poppy,
    Shrub,
    draw_scene,
    place_poppies,
    place_shrubs,
)

log = logging.getLogger(__name__)

_GSD_M = 0.015
_CRS = "EPSG:32611"
_FIRST_CORNER = 434_000, 3_774_000
_PLOTS_APART_M = 200
_SPECIES = (
    Kind(Foliage((98, 120, 68), 8, 2.8), "clarkia", (216, 116, 182), bloom_cover=0.26),
    Kind(Foliage((104, 126, 58), 9, 2.6), "goldenrod", (226, 198, 60), bloom_cover=0.3),
    Kind(Foliage((92, 122, 86), 7, 3.2), "lupine", (128, 118, 214), bloom_cover=0.26),
    Kind(Foliage((104, 126, 84), 6, 2.4), "yarrow", (228, 226, 210), bloom_cover=0.24),
)
_SAGE = Kind(Foliage((140, 152, 126), 6, 2.4))
_KINDS = (*_SPECIES, _SAGE, *(Kind(species.foliage) for species in _SPECIES[1::2]))
_TREE = Kind(Foliage((84, 104, 62), 7, 3.5))
_BOUGHS = 45
_PX_PER_SHRUB = 6_000
_PX_PER_POPPY = 14_000
_PX_PER_TREE = 1_300_000

CAVEAT = "These meadows are synthetic. The scores show that forage runs, not how well it maps real flowers."
_MARKER = "SYNTHETIC.txt"
_LABELLED_PX = 2200, 1600
_SURVEY_PX = 2200, 1400


@dataclass(frozen=True)
class Meadow:
    """The files of a generated meadow, and its exact classes as arrays."""

    mosaic: Path
    labels: Path
    scene: Scene


def write_meadow(
    mosaic: str | Path, seed: int = 0, width: int = 2000, height: int = 1400, *, poppies: bool = False
) -> Meadow:
    """Generate a meadow, and save it as an RGBA GeoTIFF of 1.5 cm pixels with LabelMe labels beside it.

    Four species bloom in it. Their look-alikes are pale stones, straw and shrubs not in bloom. Trees cast
    shadows, and the mosaic's rim is ragged. Every plant in bloom is outlined, and nothing else.

    Parameters
    ----------
    mosaic
        The GeoTIFF to write. The labels get its name and ``.json``.
    seed
        Each seed is another plot, 200 m from the last.
    width, height
        In pixels. From about 600 each, all the species are there.
    poppies
        Add a fifth species, of single flowers that are each marked with a point. The rest stays as it is.
    """
    canvas = Canvas(np.random.default_rng(seed), width, height)
    surveyed = _surveyed(canvas)
    trail = _trail(canvas)
    shrubs = _plant(canvas, (trail < 0.02) & surveyed)
    draw_ground(canvas, trail)
    singles = _sow(seed, (trail < 0.02) & surveyed, shrubs) if poppies else []
    scene = draw_scene(canvas, shrubs, singles)

    east, north = _FIRST_CORNER
    corner = east + _PLOTS_APART_M * (seed % 100), north - _PLOTS_APART_M * (seed // 100 % 100)
    grid = Grid(
        width, height, Affine.translation(*corner) @ Affine.scale(_GSD_M, -_GSD_M), CRS.from_string(_CRS)
    )
    rgba = np.concatenate([scene.rgb, np.full((1, height, width), 255, np.uint8)]) * surveyed
    meadow = Meadow(Path(mosaic), Path(mosaic).with_suffix(".json"), scene)
    write_raster(meadow.mosaic, rgba, grid, photo=True, tags={"SYNTHETIC": f"seed {seed}"})
    with replacing(meadow.labels) as temporary:
        temporary.write_text(json.dumps(_labelme(shrubs, singles, meadow.mosaic.name, grid)))
    return meadow


def _surveyed(canvas: Canvas) -> NDArray[np.bool_]:
    """A rounded rectangle with the frayed rim that stitching leaves."""
    down, across = np.linspace(-1, 1, canvas.height)[:, None], np.linspace(-1, 1, canvas.width)
    outwards = (down**6 + across**6) ** (1 / 6)
    return outwards + 0.014 * canvas.noise(260, 70) + 0.004 * canvas.noise(14) < 0.965


def _trail(canvas: Canvas) -> Floats:
    """A footpath that winds from west to east: 1 along its middle, and 0 beside it."""
    rng = canvas.rng
    columns = np.arange(canvas.width)
    bends = sum(
        length / 14 * np.sin(2 * np.pi * columns / length + rng.uniform(0, 7)) for length in (1900, 640)
    )
    middle = canvas.height * (0.5 + rng.uniform(-0.4, 0.4) * (columns / canvas.width - 0.5)) + bends
    off_px = np.abs(np.arange(canvas.height)[:, None] - middle) + 5 * canvas.noise(50, 12)
    return np.clip(1.5 - off_px / 32, 0, 1).astype(np.float32)


def _plant(canvas: Canvas, open_ground: NDArray[np.bool_]) -> list[Shrub]:
    """A few trees, and then shrubs in drifts."""
    rng = canvas.rng
    pixels = open_ground.size
    richness = np.exp(0.9 * canvas.noise(380)) * open_ground

    def places(count: int, weights: NDArray) -> NDArray[np.float64]:
        chosen = rng.choice(pixels, count, p=weights.ravel() / weights.sum(dtype=np.float64))
        return np.column_stack(np.unravel_index(chosen, open_ground.shape)[::-1]).astype(np.float64)

    boughs = []
    for trunk in places(pixels // _PX_PER_TREE, open_ground):
        for offset in rng.normal(0, 42, (_BOUGHS, 2)).clip(-85, 85):
            (bough,) = place_shrubs(rng, [_TREE], trunk + offset[None], (22, 44))
            boughs.append(replace(bough, stem_px=150 - 0.6 * float(np.hypot(*offset))))
    return place_shrubs(rng, _KINDS, places(pixels // _PX_PER_SHRUB, richness), (18, 58), among=boughs)


def _sow(seed: int, open_ground: NDArray[np.bool_], shrubs: Sequence[Shrub]) -> list[Poppy]:
    """Poppies in drifts, from a generator of their own."""
    canvas = Canvas(np.random.default_rng([seed, 1]), *open_ground.shape[::-1])
    richness = np.exp(1.2 * canvas.noise(200)) * open_ground
    places = np.column_stack(canvas.scatter(richness / richness.mean() / _PX_PER_POPPY))
    return place_poppies(canvas.rng, places, shrubs)


def _labelme(
    shrubs: Sequence[Shrub], poppies: Sequence[Poppy], picture: str, grid: Grid
) -> dict[str, object]:
    # Each plant is a group of its own, so that neighbours that touch stay two plants.
    shapes = [
        {"label": shrub.kind.name, "points": shrub.outline.round().tolist(), "group_id": number}
        | {"shape_type": "polygon", "flags": {}}
        for number, shrub in enumerate(shrubs)
        if shrub.kind.bloom_colour
    ]
    shapes += [
        {"label": POPPY, "points": [[poppy.x + 0.5, poppy.y + 0.5]], "shape_type": "point", "flags": {}}
        for poppy in poppies
    ]
    return {
        "version": "5.5.0",
        "flags": {},
        "description": "Generated by forage. No person drew these labels.",
        "shapes": shapes,
        "imagePath": picture,
        "imageData": None,
        "imageHeight": grid.height,
        "imageWidth": grid.width,
    }


@dataclass(frozen=True)
class Demo(Result):
    """What the demo made, and the commands that make the same."""

    folder: Path
    commands: tuple[str, ...]
    species_map: SpeciesMap
    comparison: Comparison | Agreement

    def describe(self) -> list[Part]:
        errors = next(path for path in self.comparison.files if path.name.endswith("blended.all-species.png"))
        return [
            *self.species_map.describe(),
            *self.comparison.describe(),
            "The demo ran:\n" + "\n".join(f"    {command}" for command in self.commands),
            f"Look at the map in {self.species_map.files.preview}\nand at its errors in {errors}",
            CAVEAT,
        ]

    def to_dict(self) -> dict[str, Any]:
        return {
            "synthetic": True,
            "note": CAVEAT,
            "folder": str(self.folder),
            "commands": list(self.commands),
            "map": self.species_map.to_dict(),
            "comparison": self.comparison.to_dict(),
        }

    def illustration(self) -> bytes:
        return self.species_map.illustration()


def run_demo(folder: str | os.PathLike[str] = "forage-demo", *, seed: int = 0) -> Demo:
    """Generate two meadows, train on one, map the other and compare that map with its labels.

    `folder` must be new, empty, or that of an earlier demo.
    """
    from forage.training.train import train

    folder = Path(folder)
    if folder.exists() and not (folder / _MARKER).is_file() and (folder.is_file() or any(folder.iterdir())):
        raise OutputError(f"{folder} already holds other things. Give the demo a new or empty folder.")
    with replacing(folder / _MARKER) as marker:
        marker.write_text(
            f"{CAVEAT}\n`forage demo` made this folder, and replaces its files when run again.\n"
        )

    log.info("Generating two synthetic meadows in %s", folder)
    labelled = write_meadow(
        folder / "labelled" / "plot.tif", 2 * seed, *_LABELLED_PX, poppies=True
    ).mosaic.parent
    survey = write_meadow(folder / "survey" / "meadow.tif", 2 * seed + 1, *_SURVEY_PX, poppies=True)
    model = folder / "model.forage"
    maps = folder / "maps"
    scores = folder / "comparison"
    commands = []

    def announce(*words: object) -> None:
        commands.append(shlex.join(["forage", *(str(word) for word in words)]))
        log.info("\n$ %s", commands[-1])

    announce("train", labelled, "-o", model, "--seed", seed, "--overwrite")
    train(labelled, model, seed=seed, overwrite=True)
    announce("map", survey.mosaic, "-m", model, "-o", maps)
    (species_map,) = find_maps(map(survey.mosaic, model, maps))
    announce("compare", species_map.path, survey.labels, "-o", scores)
    return Demo(folder, tuple(commands), species_map, compare(species_map.path, survey.labels, scores))
