"""Check points: the strata of a map, how many points each gets, the random draw, and each point's weight.

Strata come in one order everywhere: clear ground, likely-missed ground, then the species. Each domain draws
a simple random sample in each of its strata, and a later draw only adds to these. A pixel's chance is then
the sum of the sampling rates of the domains that hold it, and a point's weight is one over that.
"""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio import Affine
from rasterio.features import geometry_mask
from rasterio.windows import Window

from forage.classes import GROUND, NO_DATA, ClassList, count_classes, is_species, look_up
from forage.errors import UsageError
from forage.estimation.design import Domain, Point
from forage.estimation.estimator import Floats, StratifiedCounts
from forage.geo.grid import bounds_of, grown, shape_of, within
from forage.mapping.species_map import Cells, SpeciesMap
from forage.progress import progress

CLEAR, LIKELY_MISSED, FIRST_SPECIES = 0, 1, 2

# Misses lie on the rims of patches and where the model hesitated. Any rule gives unbiased areas; one that
# gathers most of the misses in a small area also gives narrow intervals.
NEAR_BLOOM_PX = 10
HESITANT_PROBABILITY = 0.05

MAX_POINTS = 5_000
_USUAL_POINTS_FOR_ONE = 600
_USUAL_POINTS_PER_DOMAIN = 300
_USUAL_MOST_POINTS = 2_000
_ADVISED_PER_STRATUM = 50
_FEWEST_PER_STRATUM = 10
_FEWEST_PER_DOMAIN_AND_STRATUM = 2

# Nothing is known before the points are checked, so plan for a middling map.
_PLANNED_PRECISION = _PLANNED_RECALL = 0.7
_PLANNED_MISSES_IN_CLEAR = 0.1

_BLOCK_PX = 2048

Integers = NDArray[np.int64]


class Strata:
    """A map read as the stratum of each pixel, for a sample whose classes are `classes`."""

    def __init__(self, species_map: SpeciesMap, classes: Sequence[str]) -> None:
        self.map = species_map
        self.name = species_map.name
        self.grid = species_map.grid
        self.classes = stratum_names(classes)
        self.probability = species_map.probability
        codes = ClassList(classes).recoding(species_map.classes)
        self._strata = np.where(is_species(codes), codes + np.uint8(FIRST_SPECIES - 1), codes)

    def read(self, window: Window) -> NDArray[np.uint8]:
        around = grown(window, NEAR_BLOOM_PX, self.grid)
        core = within(window, around)
        codes = self.map.read(around)
        bloom = is_species(codes).view(np.uint8)
        likely = cv2.dilate(bloom, np.ones((2 * NEAR_BLOOM_PX + 1,) * 2, np.uint8))[core] > 0
        if self.probability:
            cells = Cells.under(self.probability, self.grid, window, ground_only=True)
            likely |= cells.bloom_above(HESITANT_PROBABILITY)
        strata = look_up(self._strata, codes[core])
        strata[likely & (strata == CLEAR)] = LIKELY_MISSED
        return strata


def stratum_names(classes: Sequence[str]) -> tuple[str, ...]:
    return ("clear ground", "likely-missed ground", *classes[GROUND + 1 :])


def mapped_classes(stratum_count: int) -> Integers:
    """The class that a map gives to each stratum."""
    return np.maximum(np.arange(stratum_count) - FIRST_SPECIES + 1, GROUND)


class PixelFrame:
    """Every pixel that may be drawn, counted block by block so that the n-th of any kind can be found again.

    Attributes
    ----------
    sizes, map_sizes
        (domains, strata) and (maps, strata) pixels.
    """

    def __init__(self, strata: Sequence[Strata], domains: Sequence[Domain]) -> None:
        self._strata = strata
        self._shapes = [[domain.shape_on(position) for domain in domains] for position in range(len(strata))]
        self._blocks = [
            (position, block)
            for position, each in enumerate(strata)
            for block in each.grid.windows(_BLOCK_PX)
        ]
        stratum_count = len(strata[0].classes)
        counts = np.zeros((len(self._blocks) + 1, len(domains), stratum_count), np.int64)
        self.map_sizes = np.zeros((len(strata), stratum_count), np.int64)
        with progress("Measuring the strata", len(self._blocks)) as advance:
            for number, (position, block) in enumerate(self._blocks, 1):
                codes = strata[position].read(block)
                whole = count_classes(codes, stratum_count)
                self.map_sizes[position] += whole
                for domain, inside in self._cut(position, block, codes):
                    counts[number, domain] = (
                        whole if inside is codes else count_classes(inside, stratum_count)
                    )
                advance(1)
        self._before_block = counts.cumsum(axis=0)
        self.sizes: Integers = self._before_block[-1]

    def keep_imaged(self, domains: Sequence[Domain]) -> list[Domain]:
        """Forget the domains that hold no imagery, and return the others."""
        kept = np.flatnonzero(self.sizes.any(axis=1)).tolist()
        self._shapes = [[shapes[domain] for domain in kept] for shapes in self._shapes]
        self._before_block = self._before_block[:, kept]
        self.sizes = self.sizes[kept]
        return [domains[domain] for domain in kept]

    def draw(self, counts: Integers, rng: np.random.Generator) -> list[Point]:
        """For each domain and stratum, `counts` distinct pixels. They come in random order."""
        wanted: dict[int, dict[int, list[tuple[int, Integers]]]] = {}
        for domain, stratum in np.argwhere(counts).tolist():
            ranks = rng.choice(self.sizes[domain, stratum], counts[domain, stratum], replace=False)
            before = self._before_block[:, domain, stratum]
            numbers = np.searchsorted(before, ranks, side="right") - 1
            for number in np.unique(numbers).tolist():
                in_block = ranks[numbers == number] - before[number]
                wanted.setdefault(number, {}).setdefault(domain, []).append((stratum, in_block))

        points = []
        for number in sorted(wanted):
            position, block = self._blocks[number]
            for domain, inside in self._cut(position, block, self._strata[position].read(block)):
                for stratum, ranks in wanted[number].get(domain, ()):
                    rows, columns = np.divmod(np.flatnonzero(inside == stratum)[ranks], block.width)
                    places = zip(columns + block.col_off, rows + block.row_off, strict=True)
                    points += [Point(map=position, column=x, row=y, stratum=stratum) for x, y in places]
        return [points[index] for index in rng.permutation(len(points))]

    def holds(self, points: Sequence[Point]) -> NDArray[np.bool_]:
        """(domains, points) whether each point lies in each domain."""
        held = np.ones((len(self.sizes), len(points)), bool)
        maps, columns, rows = np.reshape([(each.map, each.column, each.row) for each in points], (-1, 3)).T
        for position, shapes in enumerate(self._shapes):
            here = maps == position
            for domain, shape in enumerate(shapes):
                if shape is not None:
                    held[domain, here] = shapely.intersects_xy(shape, columns[here] + 0.5, rows[here] + 0.5)
        return held

    def _cut(
        self, position: int, block: Window, codes: NDArray[np.uint8]
    ) -> Iterator[tuple[int, NDArray[np.uint8]]]:
        """For each domain on a block, the block's strata with no data outside that domain."""
        extent = shapely.box(*bounds_of(block))
        corner = Affine.translation(block.col_off, block.row_off)
        for domain, shape in enumerate(self._shapes[position]):
            if shape is None or shape.covers(extent):
                yield domain, codes
            elif shape.intersects(extent):
                yield (
                    domain,
                    np.where(geometry_mask([shape], shape_of(block), corner), np.uint8(NO_DATA), codes),
                )


def weights_of(strata: Integers, held: NDArray[np.bool_], drawn: Integers, sizes: Integers) -> Floats:
    """The pixels that each point stands for. `held` is (domains, points), the last two (domains, strata)."""
    rates = drawn / np.maximum(sizes, 1)
    return 1 / (rates[:, strata] * held).sum(axis=0)


def usual_points(sizes: Integers, margin: float) -> int:
    """Enough for `margin` on each species of one domain, or a fair share for each of many, within reason."""
    if len(sizes) > 1:
        usual = min(_USUAL_POINTS_PER_DOMAIN * len(sizes), _USUAL_MOST_POINTS)
    else:
        needed = points_needed(sizes, _shares(sizes), margin)
        usual = int(min(np.nanmax(needed, initial=0), _USUAL_POINTS_FOR_ONE))
    advised = min(_ADVISED_PER_STRATUM * int(sizes.any(axis=0).sum()), MAX_POINTS)
    return max(usual, advised, int(fewest_points(sizes).sum()))


def allocate(sizes: Integers, total: int, drawn: Integers | int = 0) -> Integers:
    """(domains, strata) the points to add to those already `drawn`, so that there are `total`."""
    floors = fewest_points(sizes)
    if floors.sum() > MAX_POINTS:
        raise UsageError(
            f"These flights, zones and hives need at least {floors.sum():,} points, but a sample holds "
            f"{MAX_POINTS:,}. Group the zones with --group-field, or draw a sample for each season or site."
        )
    added = np.maximum(floors - drawn, 0) * (sizes > 0)
    fewest = int((drawn + added).sum())
    if not fewest <= total <= MAX_POINTS:
        raise UsageError(f"--points is {total:,}, but this sample takes {fewest:,} to {MAX_POINTS:,} in all.")
    wanted = np.maximum(_shares(sizes) * total - drawn - added, 1e-9) * (sizes > 0)
    ends = np.round(wanted.cumsum() / wanted.sum() * (total - fewest)).astype(np.int64)
    return np.minimum(added + np.diff(ends, prepend=0).reshape(sizes.shape), sizes)


def planned_margins(sizes: Integers, points: NDArray[np.number]) -> Floats:
    """Half the width of each species' interval, as a share of its area. NaN if none of it is mapped.

    `sizes` are one domain's, and `points` are (..., strata).
    """
    margins = np.full((*points.shape[:-1], len(sizes) - FIRST_SPECIES), np.nan)
    for species in np.flatnonzero(sizes[FIRST_SPECIES:]):
        truly = np.zeros(len(sizes))
        found = truly[FIRST_SPECIES + species] = _PLANNED_PRECISION * sizes[FIRST_SPECIES + species]
        missed = found / _PLANNED_RECALL - found
        truly[CLEAR] = missed * _PLANNED_MISSES_IN_CLEAR
        truly[LIKELY_MISSED] = missed - truly[CLEAR]
        share = np.minimum(truly / np.maximum(sizes, 1), _PLANNED_PRECISION)
        counts = np.stack([points * (1 - share), points * share], axis=-1)
        area = StratifiedCounts(counts, sizes.astype(float), np.zeros(len(sizes), np.int64)).area(1)
        margins[..., species] = (area.high - area.low) / 2 / (found + missed)
    return margins


def median_margins(margins: Floats) -> Floats:
    """Of (domains, ..., species) margins, over the domains in which each species is mapped."""
    return np.ma.median(np.ma.masked_invalid(margins), axis=0).filled(np.nan)


def points_needed(sizes: Integers, shares: Floats, margin: float) -> Floats:
    """For each species, the size of the whole sample at which the median domain is planned to reach `margin`.

    `shares` are (domains, strata) of the whole sample. The answer is infinite if no sample may be so large,
    and NaN if none of the species is mapped.
    """
    totals = np.arange(10, MAX_POINTS + 1, 10)
    margins = [
        planned_margins(size, np.outer(totals, share)) for size, share in zip(sizes, shares, strict=True)
    ]
    typical = median_margins(np.array(margins))
    needed = np.where(typical <= margin, totals[:, None], np.inf).min(axis=0)
    return np.where(np.isnan(typical[0]), np.nan, needed)


def fewest_points(sizes: Integers) -> Integers:
    """(domains, strata) the least that each may have."""
    fewest = max(_FEWEST_PER_DOMAIN_AND_STRATUM, _FEWEST_PER_STRATUM // len(sizes))
    return np.minimum(fewest, sizes)


def _shares(sizes: Integers) -> Floats:
    """Equal for domains, and for species however rare. Ground gets at least half: most misses lie there."""
    weights = (sizes > 0).astype(float)
    species = weights[:, FIRST_SPECIES:].sum(axis=1, keepdims=True)
    weights[:, [CLEAR, LIKELY_MISSED]] *= np.array([2, 1]) * np.maximum(1, species / 3)
    weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1)
    return weights / weights.sum()
