"""`forage.explain`: why this class here?"""

import logging
import math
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
from forage.errors import ImageError, UsageError
from forage.figures.model_plots import explanation_figure
from forage.figures.previews import PAPER
from forage.geo.grid import Grid, centre_of
from forage.metrics import REACH_PX
from forage.models.base import Blooms, is_unfamiliar
from forage.models.inspection import Contributions, Place
from forage.models.model import Model, load_model
from forage.models.predict import predict_window
from forage.outputs import refuse_existing, replacing, safe_name
from forage.parallel import in_threads, single_threaded_libraries, thread_count
from forage.raster.picture import Picture
from forage.raster.pixels import Pixels
from forage.raster.reader import Bands, PictureLike, PictureOptions
from forage.results import Part, Result, Table

log = logging.getLogger(__name__)

ZONES = ("ground", "other plants", "the plant")
_POOR_FIT = 0.5
_SUPERPIXELS = 40
_LEAST_PX = 80
_SAMPLES = 300
_KEPT_SHARES = (0.5, 0.95)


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
        What gave it, and is explained: the kind of model or, in a deep one, the "network" or the "gate".
    probabilities, unfamiliarity
        Those of its cell.
    evidence_shares, area_shares
        For each of ``ZONES``, its share of the evidence for the class, and of the area in view. "The plant"
        is the mapped patch under the pixel. The first is empty where no superpixel clearly counts.
    bloom
        The ``column``, ``row`` and ``probability`` of the nearest counted bloom of its class, if that is
        near enough to pair with a click there.
    fit
        How much of the answer's variation the superpixels' weights explain.
    contributions
        For each stage that had a say. Empty where the network decided.
    decider_remark
        A sentence on what decided, where that is only a part of the model.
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
    is_counted: bool = False
    bloom: dict[str, float] | None = None
    decider_remark: str = ""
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
        remarks = [self.decider_remark] if self.decider_remark else []
        if self.bloom:
            remarks.append(
                "A bloom is counted at {column:.0f},{row:.0f}, with a chance of {probability:.0%} that "
                "a labeller would mark it.".format(**self.bloom)
            )
        elif self.is_counted:
            remarks.append(f"No bloom is counted within {REACH_PX} px of here.")
        if any(added.here < 0 for added in self.contributions.values()):
            remarks.append(
                "A first, coarse look by windows leaned to another class, and a finer one overruled it. The "
                "features' evidence is for the first look only. The parts that mattered are for the answer."
            )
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
                    "The answer rests mostly on the surroundings. `forage audit` tests for shortcuts."
                )
        if self.evidence_shares and self.fit < _POOR_FIT:
            remarks.append(f"The parts' weights are rough here: they explain {self.fit:.0%} of the changes.")
        if is_unfamiliar(np.array(self.unfamiliarity)):
            remarks.append("This place is unlike the model's training data, so the answer may well be wrong.")
        return remarks

    def describe(self) -> list[Part]:
        parts: list[Part] = ["\n".join([self.headline, *self.remarks()])]
        for added in self.contributions.values():
            rows = sorted(added.families.items(), key=lambda row: -row[1])
            parts += [
                f"{added.question.capitalize()} The windows' evidence for this class (log odds: above 0 is "
                f"for it) is {added.here:+.1f} here, and {added.elsewhere:+.1f} on {added.compared_with}.",
                Table(["what makes the difference", "adds"], [(added.meanings[name], x) for name, x in rows]),
            ]
        return parts + ([f"Picture: {self.path}"] if self.path else [])

    def to_dict(self) -> dict[str, Any]:
        values = asdict(self) | {
            "evidence_on_plant": self.evidence_on_plant,
            "path": self.path and str(self.path),
        }
        del values["png"], values["decider_remark"]
        return values

    def illustration(self) -> bytes:
        return self.png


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
    """Compact regions of like colour, none of which crosses from one of the `zones` into another."""
    regions = slic(rgb, _SUPERPIXELS, compactness=20, sigma=2, channel_axis=0, start_label=1)
    count = int(zones.max()) + 1
    segments = regions * count + zones
    # The crumbs of each zone count as one.
    segments = np.where(np.bincount(segments.ravel())[segments] < _LEAST_PX, zones, segments)
    return np.unique(segments, return_inverse=True)[1].reshape(zones.shape)


def weigh_superpixels(
    score: Callable[[NDArray[np.uint8]], float],
    pixels: Pixels,
    segments: NDArray[np.intp],
    rng: np.random.Generator,
    threads: int,
) -> SuperpixelWeights:
    """LIME: grey out random `segments` of the pixels, and regress their `score` on which were kept."""
    count = segments.max() + 1
    grey = np.uint8(np.median(pixels.rgb[:, pixels.valid]))
    kept = rng.random((_SAMPLES, count)) < rng.uniform(*_KEPT_SHARES, (_SAMPLES, 1))

    def score_with(keep: NDArray[np.bool_]) -> float:
        return score(np.where(keep[segments], pixels.rgb, grey))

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

    The parts are weighed for any kind of model. Features are shown where what decided has any.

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
    threads = thread_count(threads)
    model = load_model(model)
    log.info("Model: %s", model.path or "in memory")
    picture = PictureOptions(bands, gsd_cm, full_scale).for_model(model.full_scale).open(image)
    column, row = _pixel_at(picture, at, units)
    path = None if output is None else _output_path(Path(output), picture, column, row, overwrite)
    with single_threaded_libraries():
        explanation = _explain(picture, column, row, model, seed, threads)
    if path:
        with replacing(path) as temporary:
            temporary.write_bytes(explanation.png)
    return replace(explanation, path=path)


def _pixel_at(picture: Picture, at: tuple[float, float], units: str | None) -> tuple[int, int]:
    """The column and row."""
    grid = picture.grid
    readings = {"pixels": at} | ({"map": ~grid.transform @ at} if grid.is_placed else {})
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


def _output_path(output: Path, picture: Picture, column: int, row: int, overwrite: bool) -> Path:
    is_file = output.suffix.lower() == ".png"
    path = output if is_file else output / f"{safe_name(picture.name)}.{column}_{row}.png"
    if picture.path and path.exists() and path.samefile(picture.path):
        raise UsageError(f"{path} is the picture to explain. Choose another output.")
    refuse_existing(path, overwrite)
    return path


def _explain(picture: Picture, column: int, row: int, model: Model, seed: int, threads: int) -> Explanation:
    rng = np.random.default_rng(seed)
    place = Place.at(picture, column, row, model.predictor, model.gsd_m)
    view = place.picture.read(place.view)
    pixel = place.pixel_in(place.view)
    if not view.valid[pixel]:
        raise ImageError(f"{picture} has no imagery at {column},{row}. Choose a place that it shows.")
    mapped = predict_window(model.predictor, place.picture, place.view)
    code = int(mapped.species[pixel])
    zones = _zones(mapped.species, pixel)

    inspector = model.predictor.inspector()
    component = inspector.component(place)
    weighed = weigh_superpixels(
        lambda rgb: component.log_odds(place, rgb, code), view, superpixels(view.rgb, zones), rng, threads
    )
    areas = np.bincount(zones[view.valid], minlength=len(ZONES)) / view.valid.sum()
    probabilities = mapped.per_pixel(mapped.probability)[:, *pixel]
    explanation = Explanation(
        picture=picture.name,
        column=column,
        row=row,
        mapped_as=model.classes[code],
        decided_by=component.name,
        probabilities=dict(zip(model.classes, probabilities.tolist(), strict=True)),
        unfamiliarity=mapped.per_pixel(mapped.unfamiliarity)[..., *pixel].item(),
        evidence_shares=_evidence_shares(weighed, zones),
        area_shares=dict(zip(ZONES, areas.tolist(), strict=True)),
        fit=weighed.fit,
        contributions=inspector.contributions(place, code, rng),
        is_counted=code in model.predictor.counted,
        bloom=_nearest_bloom(mapped.blooms, code, place, picture.grid),
        decider_remark=component.remark,
    )
    bars = {
        f"{added.question.capitalize()} Here against {added.compared_with}": {
            added.meanings[family]: value for family, value in added.families.items()
        }
        for added in explanation.contributions.values()
    }
    png = explanation_figure(
        sentences=[explanation.headline, *explanation.remarks()],
        photo=view.shown(PAPER),
        at=pixel[::-1],
        plant=zones == len(ZONES) - 1,
        segments=weighed.segments,
        weights=weighed.weights,
        bars=bars,
    )
    return replace(explanation, png=png)


def _nearest_bloom(blooms: Blooms, code: int, place: Place, grid: Grid) -> dict[str, float] | None:
    """In the pixels of `grid`, which is the picture's own."""
    scale = np.divide((grid.width, grid.height), (place.picture.grid.width, place.picture.grid.height))
    own = blooms[blooms.codes == code]
    centres = np.column_stack([own.columns, own.rows]) * scale
    distances = np.hypot(*(centres - (np.array(centre_of(place.pixel)) + 0.5) * scale).T)
    if not (distances <= REACH_PX).any():
        return None
    column, row = centres[distances.argmin()].tolist()
    return {"column": column, "row": row, "probability": float(own.probability[distances.argmin()])}


def _zones(species: NDArray[np.uint8], pixel: tuple[int, ...]) -> NDArray[np.uint8]:
    """Codes into ``ZONES``. Plants are taken with the gaps between their blooms, and a thin rim."""
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (9, 9))
    zones = cv2.dilate(is_species(species).view(np.uint8), disc)
    if species[pixel] != GROUND:
        components = cv2.connectedComponents(cv2.dilate((species == species[pixel]).view(np.uint8), disc))[1]
        zones[components == components[pixel]] = len(ZONES) - 1
    return np.asarray(zones, np.uint8)


def _evidence_shares(found: SuperpixelWeights, zones: NDArray[np.uint8]) -> dict[str, float]:
    zone_of = np.zeros(len(found.weights), np.intp)
    zone_of[found.segments] = zones
    evidence = np.bincount(zone_of, np.maximum(found.weights, 0), len(ZONES))
    return dict(zip(ZONES, (evidence / evidence.sum()).tolist(), strict=True)) if evidence.any() else {}
