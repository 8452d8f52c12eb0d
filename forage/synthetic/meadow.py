"""A meadow as a drone survey would deliver it: a georeferenced mosaic, and its labels."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from rasterio import Affine
from rasterio.crs import CRS

from forage.imagery import Grid, write_raster
from forage.outputs import replacing
from forage.synthetic.canvas import Canvas, Floats, Scene
from forage.synthetic.shrubs import Foliage, Kind, Shrub, draw_scene, place_shrubs
from forage.synthetic.terrain import draw_ground

_GSD_M = 0.015
_CRS, _FIRST_CORNER, _PLOTS_APART_M = "EPSG:32611", (434_000, 3_774_000), 200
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
_PX_PER_SHRUB, _PX_PER_TREE = 6_000, 1_300_000


@dataclass(frozen=True)
class Meadow:
    """The files of a generated meadow, and its exact classes as arrays."""

    mosaic: Path
    labels: Path
    scene: Scene


def write_meadow(mosaic: str | Path, seed: int = 0, width: int = 2000, height: int = 1400) -> Meadow:
    """Generate a meadow, and save it as an RGBA GeoTIFF of 1.5 cm pixels with LabelMe labels beside it.

    Four species bloom in it. Their look-alikes are pale stones, straw and shrubs not in bloom. Trees cast
    shadows, and the survey's rim is ragged. Every plant in bloom is outlined, and nothing else.

    Parameters
    ----------
    mosaic
        The GeoTIFF to write. The labels get its name and ``.json``.
    seed
        Each seed is another plot, 200 m from the last.
    width, height
        In pixels. From about 600 each, all the species are there.
    """
    canvas = Canvas(np.random.default_rng(seed), width, height)
    surveyed, trail = _surveyed(canvas), _trail(canvas)
    shrubs = _plant(canvas, (trail < 0.02) & surveyed)
    draw_ground(canvas, trail)
    scene = draw_scene(canvas, shrubs)

    east, north = _FIRST_CORNER
    corner = east + _PLOTS_APART_M * (seed % 100), north - _PLOTS_APART_M * (seed // 100 % 100)
    grid = Grid(
        width, height, Affine.translation(*corner) @ Affine.scale(_GSD_M, -_GSD_M), CRS.from_string(_CRS)
    )
    rgba = np.concatenate([scene.rgb, np.full((1, height, width), 255, np.uint8)]) * surveyed
    meadow = Meadow(Path(mosaic), Path(mosaic).with_suffix(".json"), scene)
    write_raster(meadow.mosaic, rgba, grid, photo=True, tags={"SYNTHETIC": f"seed {seed}"})
    with replacing(meadow.labels) as temporary:
        temporary.write_text(json.dumps(_labelme(shrubs, meadow.mosaic.name, grid)))
    return meadow


def _surveyed(canvas: Canvas) -> NDArray[np.bool_]:
    """A rounded rectangle with the frayed rim that stitching leaves."""
    down, across = np.linspace(-1, 1, canvas.height)[:, None], np.linspace(-1, 1, canvas.width)
    outwards = (down**6 + across**6) ** (1 / 6)
    return outwards + 0.014 * canvas.noise(260, 70) + 0.004 * canvas.noise(14) < 0.965


def _trail(canvas: Canvas) -> Floats:
    """A footpath that winds from west to east: 1 along its middle, and 0 beside it."""
    rng, columns = canvas.rng, np.arange(canvas.width)
    bends = sum(
        length / 14 * np.sin(2 * np.pi * columns / length + rng.uniform(0, 7)) for length in (1900, 640)
    )
    middle = canvas.height * (0.5 + rng.uniform(-0.4, 0.4) * (columns / canvas.width - 0.5)) + bends
    off_px = np.abs(np.arange(canvas.height)[:, None] - middle) + 5 * canvas.noise(50, 12)
    return np.clip(1.5 - off_px / 32, 0, 1).astype(np.float32)


def _plant(canvas: Canvas, open_ground: NDArray[np.bool_]) -> list[Shrub]:
    """A few trees, and then shrubs in drifts."""
    rng, pixels = canvas.rng, open_ground.size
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


def _labelme(shrubs: Sequence[Shrub], picture: str, grid: Grid) -> dict[str, object]:
    # Each plant is a group of its own, so that neighbours that touch stay two plants.
    shapes = [
        {"label": shrub.kind.name, "points": shrub.outline.round().tolist(), "group_id": number}
        | {"shape_type": "polygon", "flags": {}}
        for number, shrub in enumerate(shrubs)
        if shrub.kind.bloom_colour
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
