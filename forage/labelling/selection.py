"""Which places of a mosaic to label next."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, groupby

import cv2
import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window
from scipy.spatial.distance import cdist

from forage.evaluation.leakage import TrainingIndex
from forage.geo.grid import Grid, overlap
from forage.models.base import is_unfamiliar
from forage.models.model import Model
from forage.models.predict import Block, predict_window
from forage.parallel import run_on, thread_count, thread_pool
from forage.progress import progress
from forage.raster.picture import Picture
from forage.raster.pixels import HeldPixels

MIN_VALID_SHARE = 0.5
_PLACES_FOR_NEXT = 40
_COLOUR_BINS = 6
# Counts are compared on a logarithmic scale above this share, so that a few blooms set a place apart.
_RARE_SHARE = 2e-4


@dataclass(frozen=True, eq=False)
class Place:
    """A square that could become a chip. It is `taken` if it was cut before, or trained on."""

    picture: Picture
    window: Window
    taken: bool = False


@dataclass(frozen=True)
class PlaceStatistics:
    """One place, in numbers. Without a model, only `colours` is known.

    Attributes
    ----------
    colours, species
        How much there is of each colour, and of each species that the model predicts.
    uncertainty
        The mean chance that a pixel is not of its cell's likeliest class.
    unfamiliar_share
        The share of cells unlike anything that the model was trained on.
    """

    colours: NDArray[np.float64]
    species: NDArray[np.float64] | None = None
    uncertainty: float | None = None
    unfamiliar_share: float | None = None


def next_place(
    picture: Picture, model: Model | None, taken: Iterable[Window], size_px: int, seed: int = 0
) -> Window | None:
    """The square that `chips` would cut first, among a small sample. None if none is left."""
    places = list(places_in(picture, size_px, taken, model))
    measured = measure(sampled(places, _PLACES_FOR_NEXT, seed), model, thread_count(None))
    return next((place.window for place in most_useful(measured, 1)), None)


def places_in(picture: Picture, size_px: int, cut: Iterable[Window], model: Model | None) -> Iterator[Place]:
    """Squares that don't overlap, so that no pixel is labelled twice. Slivers at the rim are left out."""
    grid = picture.grid
    under_chips = {
        square
        for window in cut
        if (part := overlap(window, grid.whole))
        for square in grid.tiles_under(part, size_px)
    }
    # Without its georeferencing, since a place that was labelled on another flight needs labels on this one.
    unplaced = Grid(grid.width, grid.height)
    trained = TrainingIndex(model.footprints if model else ()).on_picture(unplaced, picture.fingerprint)
    for window in grid.windows(size_px):
        if 2 * window.width >= min(size_px, grid.width) and 2 * window.height >= min(size_px, grid.height):
            yield Place(picture, window, taken=window in under_chips or trained.overlaps(window))


def sampled(places: Sequence[Place], most: int, seed: int) -> list[Place]:
    """Up to `most` free places, and as many taken ones, in their order."""
    taken = np.array([place.taken for place in places], bool)
    rng = np.random.default_rng(seed)
    kept = [rng.permutation(np.flatnonzero(kind))[:most] for kind in (~taken, taken)]
    return [places[index] for index in np.sort(np.concatenate(kept))]


def measure(places: Sequence[Place], model: Model | None, threads: int) -> dict[Place, PlaceStatistics]:
    """The places that are mostly imagery, in their order, with their statistics."""

    def measure_one(index: int, excerpt: Picture) -> tuple[int, PlaceStatistics | None]:
        return index, _statistics(replace(places[index], picture=excerpt), model)

    by_picture = (list(group) for _, group in groupby(places, lambda place: place.picture.fingerprint))
    excerpts = chain.from_iterable(
        own[0].picture.excerpts([_with_surroundings(place, model) for place in own]) for own in by_picture
    )
    tasks = (partial(measure_one, index, excerpt) for index, excerpt in enumerate(excerpts))
    measured = {}
    with thread_pool(threads) as pool, progress("Looking over the places", len(places)) as advance:
        for index, statistics in run_on(pool, lambda: threads, tasks):
            measured[index] = statistics
            advance(1)
    return {place: found for index, place in enumerate(places) if (found := measured[index])}


def _with_surroundings(place: Place, model: Model | None) -> Window:
    """The pixels that predicting a place draws on."""
    if model is None:
        return place.window
    model_grid = place.picture.at_resolution(model.gsd_m).grid
    return Block.around(model.predictor, place.picture.grid, model_grid, place.window).source


def _statistics(place: Place, model: Model | None) -> PlaceStatistics | None:
    """None where the place is mostly without imagery."""
    needed = _with_surroundings(place, model)
    decoded = replace(
        place.picture, source=HeldPixels(place.picture.grid, needed, place.picture.read(needed))
    )
    rgb, valid = decoded.read(place.window)
    if valid.mean() < MIN_VALID_SHARE:
        return None
    histogram = cv2.calcHist(list(rgb), [0, 1, 2], valid.view(np.uint8), [_COLOUR_BINS] * 3, [0, 256] * 3)
    colours = _presence(histogram.ravel() / histogram.sum())
    if model is None:
        return PlaceStatistics(colours)
    prediction = predict_window(model.predictor, decoded, place.window, gsd_m=model.gsd_m)
    seen = ~np.isnan(prediction.unfamiliarity)
    probability = prediction.probability[:, seen]
    return PlaceStatistics(
        colours=colours,
        species=_presence(probability[1:].mean(axis=1)),
        uncertainty=float(1 - probability.max(axis=0).mean()),
        unfamiliar_share=float(is_unfamiliar(prediction.unfamiliarity[seen]).mean()),
    )


def _presence(shares: np.ndarray) -> NDArray[np.float64]:
    return np.log1p(shares.astype(np.float64) / _RARE_SHARE)


def most_useful(measured: Mapping[Place, PlaceStatistics], count: int) -> list[Place]:
    places = list(measured)
    chosen = choose(list(measured.values()), [place.taken for place in places], count) if places else []
    return [places[index] for index in chosen]


def choose(places: Sequence[PlaceStatistics], taken: Sequence[bool], count: int) -> list[int]:
    """The positions of up to `count` places that aren't `taken`, the most useful first.

    Each pick is the place that brings the others nearest to a labelled place, so a kind of place gets one
    chip before any gets two, and a lone oddity waits its turn. With a model, places count for more the more
    uncertain and unfamiliar it finds them.
    """
    distances = _distances([place.colours for place in places])
    need = np.ones(len(places))
    if places[0].species is not None:
        distances += _distances([place.species for place in places])
        uncertainty = np.array([place.uncertainty for place in places], float)
        need = _relative(uncertainty) + np.array([place.unfamiliar_share for place in places], float)

    free = ~np.array(taken, bool)
    nearest = distances[~free].min(axis=0, initial=distances.max())
    chosen: list[int] = []
    while free.any() and len(chosen) < count:
        gain = need * (np.maximum(nearest - distances, 0) @ need)
        pick = int(np.lexsort((-need, -gain, ~free))[0])
        chosen.append(pick)
        free[pick] = False
        nearest = np.minimum(nearest, distances[pick])
    return chosen


def _distances(descriptions: Sequence[np.ndarray | None]) -> NDArray[np.float64]:
    """Squared, so that a kind of place far from all labelled ones outweighs many small differences."""
    distances = cdist(descriptions, descriptions, "sqeuclidean")
    return distances / (distances.mean() or 1)


def _relative(values: NDArray[np.float64]) -> NDArray[np.float64]:
    return values / values.max() if values.max() > 0 else np.ones_like(values)
