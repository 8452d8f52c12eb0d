"""`forage.explain`: why this class here?"""

import logging
import os
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from forage.classes import GROUND, is_species
from forage.diagnostics.deciders import decider_at
from forage.diagnostics.explanation import ZONES, Explanation
from forage.diagnostics.features import QUESTIONS
from forage.diagnostics.place import Place, pixel_at
from forage.diagnostics.shapley import stage_contributions
from forage.diagnostics.superpixels import SuperpixelWeights, superpixels, weigh_superpixels
from forage.errors import UsageError
from forage.features.families import FAMILIES
from forage.figures.explanation import explanation_figure
from forage.imagery import Bands, PictureLike, open_picture, within
from forage.machine import single_threaded_libraries, thread_count
from forage.model import Model, load_model
from forage.outputs import refuse_existing, replacing, safe_name

log = logging.getLogger(__name__)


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
    threads: int | None = None,
    overwrite: bool = False,
) -> Explanation:
    """Show which parts of a picture, and which features, gave one pixel its class.

    A deep model's network has no features to show, so only the parts are weighed where it decides.

    Parameters
    ----------
    image, model, bands, gsd_cm, full_scale, threads
        As for `forage.map`.
    at
        The pixel's column and row, or its x and y in the picture's CRS.
    output
        A ``.png``, or a folder in which the picture is named after the place. None writes nothing.
    units
        "pixels" or "map". Needed only where `at` lies in the picture either way.
    seed
        Of the parts that are greyed out, and the places that are compared.
    overwrite
        Whether to replace an earlier picture.

    Raises
    ------
    UsageError, ImageError, ModelError, OutputError
        If the place is outside the picture or has no imagery, or a file can't be read or written.
    """
    model, threads = load_model(model), thread_count(threads)
    log.info("Model: %s", model.path or "in memory")
    picture = open_picture(
        image, bands=bands, gsd_cm=gsd_cm, full_scale=full_scale or model.full_scale or 255
    )
    column, row = pixel_at(picture, at, units)
    path = None if output is None else Path(output)
    if path:
        if path.suffix.lower() != ".png":
            path /= f"{safe_name(picture.name)}.{column}_{row}.png"
        if picture.path and path.exists() and path.samefile(picture.path):
            raise UsageError(f"{path} is the picture to explain. Choose another output.")
        refuse_existing(path, overwrite)

    with single_threaded_libraries():
        place = Place(picture, column, row, model)
        explanation = _explain(place, picture.name, (column, row), model, seed, threads)
    if path:
        with replacing(path) as temporary:
            temporary.write_bytes(explanation.png)
    return replace(explanation, path=path)


def _explain(
    place: Place, name: str, at: tuple[int, int], model: Model, seed: int, threads: int
) -> Explanation:
    block, rng = place.mapped, np.random.default_rng(seed)
    layers, cell = model.predictor.predict(*block.pixels, block.core_slices), place.cell_in(block.core)
    species, pixel = layers.species[within(place.view, block.core)], place.pixel_in(place.view)
    code, zones, decider = int(species[pixel]), _zones(species, pixel), decider_at(place, model.predictor)

    rgb, valid = place.read(place.view)
    found = weigh_superpixels(
        lambda altered: decider.log_odds(altered, code), decider.block.pixels,
        within(place.view, decider.block.window), superpixels(rgb, zones), rng, threads,
    )  # fmt: skip
    areas = np.bincount(zones[valid], minlength=len(ZONES)) / valid.sum()
    explanation = Explanation(
        name,
        *at,
        model.classes[code],
        decider.name,
        dict(zip(model.classes, layers.probability[:, *cell].tolist(), strict=True)),
        float(layers.unfamiliarity[cell]),
        _evidence_shares(found, zones),
        dict(zip(ZONES, areas.tolist(), strict=True)),
        found.fit,
        stage_contributions(place, decider.windows, code, rng) if decider.windows else {},
    )
    bars = {
        f"{QUESTIONS[stage].capitalize()} Here against {added.compared_with}": {
            FAMILIES[family].meaning: value for family, value in added.families.items()
        }
        for stage, added in explanation.contributions.items()
    }
    png = explanation_figure(
        [explanation.headline, *explanation.remarks()],
        np.moveaxis(np.where(valid, rgb, np.uint8(255)), 0, 2),
        pixel[::-1],
        zones == len(ZONES) - 1,
        found.segments,
        found.weights,
        bars,
    )
    return replace(explanation, png=png)


def _zones(species: NDArray[np.uint8], pixel: tuple[int, ...]) -> NDArray[np.uint8]:
    """Codes into ``ZONES``. Plants are taken with the gaps between their blooms, and a thin rim."""
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (9, 9))
    zones = cv2.dilate(is_species(species).view(np.uint8), disc)
    if species[pixel] != GROUND:
        pieces = cv2.connectedComponents(cv2.dilate((species == species[pixel]).view(np.uint8), disc))[1]
        zones[pieces == pieces[pixel]] = len(ZONES) - 1
    return np.asarray(zones, np.uint8)


def _evidence_shares(found: SuperpixelWeights, zones: NDArray[np.uint8]) -> dict[str, float]:
    zone_of = np.zeros(len(found.weights), np.intp)
    zone_of[found.segments] = zones
    evidence = np.bincount(zone_of, np.maximum(found.weights, 0), len(ZONES))
    return dict(zip(ZONES, (evidence / evidence.sum()).tolist(), strict=True)) if evidence.any() else {}
