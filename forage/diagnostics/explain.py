"""`forage.explain`: why this class here?"""

import logging
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from skimage.segmentation import slic

from forage.classes import GROUND, is_species
from forage.errors import UsageError
from forage.features.families import FAMILIES
from forage.figures.model_plots import explanation_figure
from forage.geo.grid import within
from forage.models.deep.inspector import GATE, NETWORK, decider_at
from forage.models.inspection import QUESTIONS, Place, pixel_at
from forage.models.model import Model, load_model
from forage.models.window.inspector import Contributions, stage_contributions
from forage.outputs import refuse_existing, replacing, safe_name
from forage.parallel import in_threads, single_threaded_libraries, thread_count
from forage.raster.pixels import Pixels
from forage.raster.reader import Bands, PictureLike, open_picture
from forage.results import Part, Result, Table

log = logging.getLogger(__name__)


ZONES = ("ground", "other plants", "the plant")
_POOR_FIT = 0.5
_WHO_DECIDED = {
    NETWORK: "The network gave this answer. It has no window features, so what each family adds is left out.",
    GATE: "The window model ruled this place out as plain ground, so the network was not asked. These are "
    "the window model's reasons.",
}


@dataclass(frozen=True, eq=False)
class Explanation(Result):
    """Why a model gives one pixel its class.

    Attributes
    ----------
    column, row
        The pixel, in `picture`.
    mapped_as
        Its class, as `forage.map` gives it.
    decided_by
        What gave it, and is explained: "windows" or, in a deep model, the "network" or the "gate".
    probabilities, unfamiliarity
        Those of its cell.
    evidence_shares, area_shares
        For each of ``ZONES``, its share of the evidence for the class, and of the area in view. "The plant"
        is the mapped patch under the pixel. The first is empty where no superpixel clearly counts.
    fit
        How much of the answer's variation the superpixels' weights explain.
    contributions
        For each stage that had a say. Empty where the network decided.
    path
        Where the picture was saved, if anywhere.
    """

    picture: str
    column: int
    row: int
    mapped_as: str
    decided_by: str
    probabilities: dict[str, float]
    unfamiliarity: float
    evidence_shares: dict[str, float]
    area_shares: dict[str, float]
    fit: float
    contributions: dict[str, Contributions]
    png: bytes = field(default=b"", repr=False)
    path: Path | None = None

    @property
    def evidence_on_plant(self) -> float | None:
        """None on ground."""
        return self.evidence_shares.get(ZONES[-1]) if self.area_shares[ZONES[-1]] else None

    @property
    def headline(self) -> str:
        return (
            f"{self.picture} at {self.column},{self.row} is mapped as {self.mapped_as}, "
            f"which is expected to cover {self.probabilities[self.mapped_as]:.0%} of its cell."
        )

    def remarks(self) -> list[str]:
        """Where the evidence lies, and any reason to doubt the answer or its explanation."""
        remarks = [_WHO_DECIDED[self.decided_by]] if self.decided_by in _WHO_DECIDED else []
        if not self.evidence_shares:
            remarks.append("No one part of the picture decides the answer.")
        elif self.evidence_on_plant is not None:
            ground, others, plant = (self.evidence_shares[zone] for zone in ZONES)
            remarks.append(
                f"{plant:.0%} of the evidence lies on the plant, which fills "
                f"{self.area_shares[ZONES[-1]]:.1%} of the view; "
                f"{others:.0%} lies on other plants and {ground:.0%} on the ground."
            )
            if ground > 0.5:
                remarks.append(
                    "The answer rests mostly on the surroundings. `forage audit` checks for shortcuts."
                )
        if self.evidence_shares and self.fit < _POOR_FIT:
            remarks.append(
                f"The superpixels' weights are rough here: they explain {self.fit:.0%} of the changes."
            )
        if self.unfamiliarity > 1:
            remarks.append("This place is unlike the model's training data, so the answer may well be wrong.")
        return remarks

    def describe(self) -> list[Part]:
        parts: list[Part] = ["\n".join([self.headline, *self.remarks()])]
        for stage, added in self.contributions.items():
            rows = sorted(added.families.items(), key=lambda row: -row[1])
            parts += [
                f"{QUESTIONS[stage].capitalize()} Before the second look, the answer's log odds are "
                f"{added.here:+.1f} here, and {added.elsewhere:+.1f} on {added.compared_with}.",
                Table(
                    ["what makes the difference", "adds"], [(FAMILIES[name].meaning, x) for name, x in rows]
                ),
            ]
        return parts + ([f"Picture: {self.path}"] if self.path else [])

    def to_dict(self) -> dict[str, Any]:
        values = asdict(self) | {
            "evidence_on_plant": self.evidence_on_plant,
            "path": self.path and str(self.path),
        }
        del values["png"]
        return values

    def illustration(self) -> bytes:
        return self.png


_SUPERPIXELS = 40
_LEAST_PX = 80
_SAMPLES = 300
_KEPT_SHARES = (0.5, 0.95)


@dataclass(frozen=True, eq=False)
class SuperpixelWeights:
    """How much each superpixel adds to a score.

    Attributes
    ----------
    segments
        The number of each pixel's superpixel.
    weights
        0 where it is within two standard errors of 0.
    fit
        The share of the score's variation that this sum of parts explains.
    """

    segments: NDArray[np.intp]
    weights: NDArray[np.float64]
    fit: float


def superpixels(rgb: NDArray[np.uint8], zones: NDArray[np.uint8]) -> NDArray[np.intp]:
    """Compact patches of like colour, none of which crosses from one of the `zones` into another."""
    patches = slic(rgb, _SUPERPIXELS, compactness=20, sigma=2, channel_axis=0, start_label=1)
    count = int(zones.max()) + 1
    segments = patches * count + zones
    # The crumbs of each zone count as one.
    segments = np.where(np.bincount(segments.ravel())[segments] < _LEAST_PX, zones, segments)
    return np.unique(segments, return_inverse=True)[1].reshape(zones.shape)


def weigh_superpixels(
    score: Callable[[NDArray[np.uint8]], float],
    pixels: Pixels,
    view: tuple[slice, slice],
    segments: NDArray[np.intp],
    rng: np.random.Generator,
    threads: int,
) -> SuperpixelWeights:
    """Grey out random `segments` of the `view`, and regress the pixels' `score` on which were kept."""
    count, shown = segments.max() + 1, pixels.rgb[:, *view]
    grey = np.uint8(np.median(shown[:, pixels.valid[view]]))
    kept = rng.random((_SAMPLES, count)) < rng.uniform(*_KEPT_SHARES, (_SAMPLES, 1))

    def score_with(keep: NDArray[np.bool_]) -> float:
        altered = pixels.rgb.copy()
        altered[:, *view] = np.where(keep[segments], shown, grey)
        return score(altered)

    scores = np.array(in_threads(score_with, list(kept), threads, "Greying out parts of the picture"))
    inputs, scores = kept - kept.mean(axis=0), scores - scores.mean()
    inverse = np.linalg.inv(inputs.T @ inputs + np.eye(count))
    weights = inverse @ inputs.T @ scores
    unexplained = np.square(scores - inputs @ weights).sum()
    errors = np.sqrt(np.diag(inverse) * unexplained / max(_SAMPLES - count, 1))
    fit = 1 - unexplained / max(np.square(scores).sum(), 1e-12)
    return SuperpixelWeights(segments, np.where(np.abs(weights) > 2 * errors, weights, 0), float(fit))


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
