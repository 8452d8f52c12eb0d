"""`forage.explain`: why this class here?"""

import logging
import math
import os
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window

from forage.classes import GROUND, NO_DATA
from forage.diagnostics.explanation import ZONES, Explanation
from forage.diagnostics.features import QUESTIONS, window_predictor
from forage.diagnostics.shapley import Contributions, family_contributions
from forage.diagnostics.superpixels import SuperpixelWeights, superpixels, weigh_superpixels
from forage.errors import ImageError, UsageError
from forage.features.families import FAMILIES
from forage.features.survey import Survey
from forage.figures.explanation import explanation_figure
from forage.imagery import Bands, Picture, PictureLike, Pixels, grown, open_picture, within
from forage.machine import single_threaded_libraries
from forage.model import Model, load_model
from forage.model.predictor import Layers
from forage.model.window_predictor import WindowPredictor
from forage.outputs import refuse_existing, replacing, safe_name

log = logging.getLogger(__name__)

_NEARBY_PX = 600
_COMPARED_CELLS = 150
_LEAST_COMPARED_CELLS = 10
_LEAST_PROBABILITY = 1e-4


def explain(
    image: PictureLike,
    at: tuple[float, float],
    model: str | os.PathLike[str] | Model | None = None,
    output: str | os.PathLike[str] | None = "explanations",
    *,
    units: str | None = None,
    bands: Bands = None,
    gsd_cm: float | None = None,
    full_scale: float | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> Explanation:
    """Show which parts of a picture, and which features, gave one pixel its class.

    Parameters
    ----------
    image, model, bands, gsd_cm, full_scale
        As for `forage.map`.
    at
        The pixel's column and row, or its x and y in the picture's CRS.
    output
        A ``.png``, or a folder in which the picture is named after the place. None writes nothing.
    units
        "pixels" or "map". Needed only where `at` lies in the picture either way.
    overwrite
        Whether to replace an earlier picture.

    Raises
    ------
    UsageError, ImageError, ModelError, OutputError
        If the place is outside the picture or has no imagery, or a file can't be read or written.
    """
    model = load_model(model)
    predictor = window_predictor(model)
    log.info("Model: %s", model.path or "in memory")
    picture = open_picture(
        image, bands=bands, gsd_cm=gsd_cm, full_scale=full_scale or model.full_scale or 255
    )
    column, row = _pixel(picture, at, units)
    path = None if output is None else Path(output)
    if path:
        if path.suffix.lower() != ".png":
            path /= f"{safe_name(picture.name)}.{column}_{row}.png"
        if picture.path and path.exists() and path.samefile(picture.path):
            raise UsageError(f"{path} is the picture to explain. Choose another output.")
        refuse_existing(path, overwrite)

    with single_threaded_libraries():
        place = _Place(picture, column, row, model.gsd_m, predictor)
        explanation = _explain(place, model, np.random.default_rng(seed))
    if path:
        with replacing(path) as temporary:
            temporary.write_bytes(explanation.png)
    return replace(explanation, path=path)


def _pixel(picture: Picture, at: tuple[float, float], units: str | None) -> tuple[int, int]:
    grid = picture.grid
    readings = {"pixels": at} | ({} if grid.transform.is_identity else {"map": ~grid.transform @ at})
    if units not in (None, *readings):
        raise UsageError(f"{picture} has places in {' or '.join(readings)} units, not {units!r}.")
    inside = {
        (math.floor(x), math.floor(y))
        for name, (x, y) in readings.items()
        if units in (None, name) and 0 <= x < grid.width and 0 <= y < grid.height
    }
    place = f"{at[0]:.12g},{at[1]:.12g}"
    if len(inside) > 1:
        raise UsageError(
            f"{place} lies in {picture} both as pixels and on the map. Pass --units pixels or map."
        )
    if not inside:
        centre = grid.transform @ (grid.width / 2, grid.height / 2)
        on_map = f", or x,y in its own CRS, where its centre is {centre[0]:.9g},{centre[1]:.9g}"
        raise UsageError(
            f"{place} is outside {picture}. Give column,row within its {grid.width} x {grid.height} pixels"
            f"{on_map if 'map' in readings else ''}."
        )
    return inside.pop()


class _Place:
    """The ground around a pixel, at the model's resolution and on the same cells as its map."""

    def __init__(
        self, picture: Picture, column: int, row: int, gsd_m: float | None, predictor: WindowPredictor
    ) -> None:
        self.name, self.at, self.predictor = picture.name, (column, row), predictor
        resampled = picture.at_resolution(gsd_m)
        grid, windows = resampled.grid, predictor.stages.grid
        x = int((column + 0.5) * grid.width / picture.grid.width)
        y = int((row + 0.5) * grid.height / picture.grid.height)
        (core,) = grid.tiles_under(Window(x, y, 1, 1), predictor.alignment_px)
        nearby = grown(core, max(windows.aligned(_NEARBY_PX), predictor.halo_px), grid)
        block = grown(core, predictor.halo_px, grid)
        view = grown(
            Window(x, y, 1, 1), min(windows.wide_px // 2 + windows.stride_px, predictor.halo_px), grid
        )

        self.nearby = resampled.read(nearby)
        """Enough to compare the pixel with others."""
        self.pixel = y - nearby.row_off, x - nearby.col_off
        self.view = within(view, nearby)
        """What the pixel's widest windows see."""
        if not self.nearby.valid[self.pixel]:
            raise ImageError(f"{picture} has no imagery at {column},{row}. Choose a place inside the survey.")
        self.block = Pixels.blank(block)
        """All that the pixel's answer depends on."""
        self.nearby.paste_into(nearby, self.block, block)
        self.view_in_block, self._core = within(view, block), within(core, block)
        self._cell_in_core = (y - core.row_off) // windows.stride_px, (x - core.col_off) // windows.stride_px

    def log_odds(self, rgb: NDArray[np.uint8], code: int) -> float:
        """Of a class in the pixel's cell, if the block had these colours."""
        layers = self.predictor.predict(rgb, self.block.valid, self._core)
        chances = layers.probability[:, *self._cell_in_core] + _LEAST_PROBABILITY
        return float(np.log(chances[code] / (chances.sum() - chances[code])))


def _explain(place: _Place, model: Model, rng: np.random.Generator) -> Explanation:
    predictor, (height, width) = place.predictor, place.nearby.valid.shape
    survey = predictor.stages.survey(*place.nearby)
    layers = predictor.interpret(survey, np.s_[0:height, 0:width])
    code, cell = int(layers.species[place.pixel]), tuple(side // predictor.stride_px for side in place.pixel)

    rgb, valid = place.nearby.rgb[:, *place.view], place.nearby.valid[place.view]
    zones = _zones(layers.species, place.pixel)[place.view]
    score = partial(place.log_odds, code=code)
    found = weigh_superpixels(score, place.block, place.view_in_block, superpixels(rgb, zones), rng)
    explanation = Explanation(
        place.name,
        *place.at,
        model.classes[code],
        dict(zip(model.classes, layers.probability[:, *cell].tolist(), strict=True)),
        float(layers.unfamiliarity[cell]),
        _evidence_shares(found, zones),
        dict(
            zip(ZONES, (np.bincount(zones[valid], minlength=len(ZONES)) / valid.sum()).tolist(), strict=True)
        ),
        found.fit,
        _contributions(predictor, survey, layers, cell, code, rng),
    )
    bars = {
        f"{QUESTIONS[stage].capitalize()} Here against {added.compared_with}": {
            FAMILIES[name].meaning: value for name, value in added.families.items()
        }
        for stage, added in explanation.contributions.items()
    }
    png = explanation_figure(
        [explanation.headline, *explanation.remarks()],
        np.moveaxis(np.where(valid, rgb, np.uint8(255)), 0, 2),
        (place.pixel[1] - place.view[1].start, place.pixel[0] - place.view[0].start),
        zones == len(ZONES) - 1,
        found.segments,
        found.weights,
        bars,
    )
    return replace(explanation, png=png)


def _zones(species: NDArray[np.uint8], pixel: tuple[int, ...]) -> NDArray[np.uint8]:
    """Codes into ``ZONES``. Plants are taken with the gaps between their blooms, and a thin rim."""
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (9, 9))
    zones = cv2.dilate(((species != GROUND) & (species != NO_DATA)).view(np.uint8), disc)
    if species[pixel] != GROUND:
        pieces = cv2.connectedComponents(cv2.dilate((species == species[pixel]).view(np.uint8), disc))[1]
        zones[pieces == pieces[pixel]] = len(ZONES) - 1
    return np.asarray(zones, np.uint8)


def _evidence_shares(found: SuperpixelWeights, zones: NDArray[np.uint8]) -> dict[str, float]:
    zone_of = np.zeros(len(found.weights), np.intp)
    zone_of[found.segments] = zones
    evidence = np.bincount(zone_of, np.maximum(found.weights, 0), len(ZONES))
    return dict(zip(ZONES, (evidence / evidence.sum()).tolist(), strict=True)) if evidence.any() else {}


def _contributions(
    predictor: WindowPredictor,
    survey: Survey,
    layers: Layers,
    cell: tuple[int, ...],
    code: int,
    rng: np.random.Generator,
) -> dict[str, Contributions]:
    """Each stage is compared with nearby places where it gave another answer, if there are enough."""
    stages, has_data = predictor.stages, survey.pixel_counts > 0
    is_flower, likeliest = layers.probability[GROUND] < 0.5, 1 + layers.probability[1:].argmax(axis=0)
    games = {
        "flower": (stages.flower, 1, ~is_flower, "ground nearby")
        if code != GROUND
        else (stages.flower, 0, is_flower, "flowers nearby")
    }
    if code != GROUND and stages.species:
        games["species"] = stages.species, code - 1, is_flower & (likeliest != code), "other species nearby"

    found, index = {}, int(np.ravel_multi_index(cell, has_data.shape))
    for name, (stage, answer, rivals, compared_with) in games.items():
        if np.count_nonzero(rivals & has_data) < _LEAST_COMPARED_CELLS:
            rivals, compared_with = has_data, "everything nearby"
        others = rng.permutation(np.flatnonzero(rivals & has_data))[:_COMPARED_CELLS]
        found[name] = family_contributions(stage, survey, index, others, answer, compared_with)
    return found
