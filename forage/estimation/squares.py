"""Check squares, in which a person counts blooms: the lattice, each square's chance, and the random draw.

The draw is sequential Poisson sampling. Each square has a fixed random number, and those with the lowest
number for their size are taken. So a larger sample holds every square of a smaller one.
"""

from collections.abc import Sequence

import numpy as np
import shapely
from numpy.typing import NDArray

from forage.classes import NO_DATA, name_key
from forage.errors import UsageError
from forage.estimation.design import Domain, Square
from forage.estimation.estimator import Floats
from forage.geo.grid import Grid, bounds_of, within
from forage.mapping.species_map import SpeciesMap
from forage.models.base import Blooms
from forage.progress import progress

MAX_SQUARES = 2_000
_USUAL_PER_FLIGHT = 40
_USUAL_PER_DOMAIN = 20
_USUAL_MOST_SQUARES = 400
_FEWEST_PER_DOMAIN = 10

_SIDES_PX = (512, 384, 256, 192, 128)
_COMFORTABLE_BLOOMS = 20
_BLOCK_SQUARES = 4

# The rest of the squares go where the map has blooms. These find the blooms that it missed.
_EVENLY_SPREAD = 0.4
# A sliver at an edge would otherwise stand for hundreds of others.
_LEAST_SHARE = 0.25

# A plan is for a map that errs by this variance for each bloom, and by a tenth from square to square.
_PLANNED_VARIANCE = 0.3
_PLANNED_DRIFT = 0.1


def choose_side_px(maps: Sequence[SpeciesMap], flight_px: float = np.inf) -> int:
    """The largest square in which the median mapped bloom has few enough neighbours to count at a sitting.

    The smallest flight, of `flight_px` pixels, must also hold enough squares to be adjusted.
    """
    for side, *counts in zip(_SIDES_PX, *map(_blooms_in_squares, maps), strict=True):
        filled = np.concatenate(counts)
        crowd = filled.clip(max=255).astype(np.uint8).repeat(filled)
        is_comfortable = not crowd.size or np.median(crowd) <= _COMFORTABLE_BLOOMS
        if is_comfortable and _FEWEST_PER_DOMAIN * side**2 <= flight_px:
            break
    return side


def _blooms_in_squares(species_map: SpeciesMap) -> list[NDArray[np.int64]]:
    """For each of the sides, the count in each square that has any."""
    blooms = species_map.blooms()
    counts = (np.bincount(_squares_of(blooms, species_map.grid, side)) for side in _SIDES_PX)
    return [each[each > 0] for each in counts]


def _squares_of(blooms: Blooms, grid: Grid, side_px: int) -> NDArray[np.int32]:
    """Each bloom's position in ``grid.windows(side_px)``."""
    across = grid.coarsened(side_px).width
    return blooms.rows.astype(np.int32) // side_px * across + blooms.columns.astype(np.int32) // side_px


def usual_squares(domains: Sequence[Domain]) -> int:
    flights = sum(domain.kind == "flight" for domain in domains)
    usual = min(max(_USUAL_PER_FLIGHT * flights, _USUAL_PER_DOMAIN * len(domains)), _USUAL_MOST_SQUARES)
    return max(usual, _FEWEST_PER_DOMAIN * len(domains))


class SquareFrame:
    """Every square with imagery, on a lattice from each map's top left corner.

    Attributes
    ----------
    bounds
        (squares, 4) left, top, right and bottom, in the pixels of its map.
    blooms
        (squares, counted species) how many are mapped.
    sizes
        What each square's chance is in proportion to: the most that any domain asks for.
    """

    def __init__(
        self, maps: Sequence[SpeciesMap], domains: Sequence[Domain], counted: Sequence[str], side_px: int
    ) -> None:
        lattices = []
        with progress("Laying out squares", len(maps)) as advance:
            for species_map in maps:
                lattices.append(_lattice(species_map, counted, side_px))
                advance(1)
        self._counts = [len(bounds) for bounds, _, _ in lattices]
        self._maps = np.repeat(np.arange(len(maps)), self._counts)
        self.bounds, imaged, self.blooms = map(np.concatenate, zip(*lattices, strict=True))
        self._members = [self._inside(domain) for domain in domains]
        self.fewest = min(_FEWEST_PER_DOMAIN * len(domains), len(self._maps))
        self.sizes = np.zeros(len(self._maps))
        for members, shares in self._members:
            sizes = square_sizes(imaged[members] * shares, self.blooms[members] * shares[:, None])
            self.sizes[members] = np.maximum(self.sizes[members], sizes)

    def draw(self, total: int, drawn: Sequence[Square], seed: int) -> list[Square]:
        """The squares already `drawn`, with their chances brought up to date, then new ones up to `total`."""
        fewest = max(len(drawn), self.fewest)
        if fewest > MAX_SQUARES:
            raise UsageError(
                f"These flights, zones and hives need at least {fewest:,} squares, but a sample holds "
                f"{MAX_SQUARES:,}. Group the zones with --group-field, or sample each season apart."
            )
        if not fewest <= total <= MAX_SQUARES:
            raise UsageError(
                f"--squares is {total:,}, but this sample takes {fewest:,} to {MAX_SQUARES:,} in all."
            )
        places = zip(self._maps.tolist(), *self.bounds[:, :2].T.tolist(), strict=True)
        index_of = {place: index for index, place in enumerate(places)}
        earlier = np.array([index_of[each.map, each.column, each.row] for each in drawn], np.int64)
        randoms = [
            np.random.default_rng([seed, position]).random(n) for position, n in enumerate(self._counts)
        ]
        added, chances = sequential_poisson(np.concatenate(randoms), self.sizes, total - len(drawn), earlier)
        chances[earlier] = np.maximum(chances[earlier], [each.probability for each in drawn])

        squares = [
            square.model_copy(update={"probability": float(chances[index])})
            for square, index in zip(drawn, earlier, strict=True)
        ]
        for index in np.random.default_rng([seed, total]).permutation(added):
            left, top, right, bottom = self.bounds[index].tolist()
            squares.append(
                Square(
                    map=int(self._maps[index]),
                    column=left,
                    row=top,
                    width=right - left,
                    height=bottom - top,
                    probability=float(chances[index]),
                    blooms=self.blooms[index].tolist(),
                )
            )
        return squares

    def blooms_on(self, position: int) -> NDArray[np.int64]:
        """How many of each counted species one of the maps has."""
        return self.blooms[self._maps == position].sum(axis=0)

    def planned_margins(self, total: int) -> Floats:
        """(domains, counted species) half the width of the interval to expect, as a share of the count."""
        chances = np.minimum(self.sizes * total / self.sizes.sum(), 1)
        return np.array(
            [
                planned_margins(self.blooms[members], chances[members], shares)
                for members, shares in self._members
            ]
        )

    def _inside(self, domain: Domain) -> tuple[NDArray[np.intp], Floats]:
        """The squares that a domain reaches, and the share of each that it holds."""
        shares = np.zeros(len(self._maps))
        for position in domain.parts:
            here = self._maps == position
            shape = domain.shape_on(position)
            shares[here] = 1 if shape is None else shares_inside(shapely.box(*self.bounds[here].T), shape)
        return np.flatnonzero(shares), shares[shares > 0]


def shares_inside(boxes: NDArray[np.object_], shape: shapely.Geometry) -> Floats:
    """The share of each box that lies in a shape."""
    shapely.prepare(shape)
    shares = shapely.covers(shape, boxes).astype(float)
    cut = shapely.intersects(shape, boxes) & (shares == 0)
    shares[cut] = shapely.area(shapely.intersection(boxes[cut], shape)) / shapely.area(boxes[cut])
    return shares


def square_sizes(areas: Floats, blooms: NDArray[np.number]) -> Floats:
    """Each square's share of one domain's sample, from its area in whole squares and its mapped blooms.

    A count's error grows about as its square root. Each species has an equal say, however rare.
    """
    even = np.maximum(areas, _LEAST_SHARE)
    even /= even.sum()
    roots = np.sqrt(blooms[:, blooms.any(axis=0)])
    if not roots.size:
        return even
    return _EVENLY_SPREAD * even + (1 - _EVENLY_SPREAD) * (roots / roots.sum(axis=0)).mean(axis=1)


def sequential_poisson(
    randoms: Floats, sizes: Floats, count: int, taken: NDArray[np.int64]
) -> tuple[NDArray[np.intp], Floats]:
    """The next `count` units besides those `taken`, and the chance of every unit.

    The first unit that is passed over sets the threshold, so that weights of 1 / chance are unbiased.
    """
    keys = randoms / sizes
    keys[taken] = np.inf
    order = np.argsort(keys)[: len(keys) - len(taken)]
    threshold = keys[order[count]] if count < len(order) else np.inf
    return order[:count], np.minimum(sizes * threshold, 1)


def planned_margins(blooms: NDArray[np.number], chances: Floats, shares: Floats) -> Floats:
    """For one domain's squares, each species' margin as a share of its count. NaN if none of it is mapped."""
    spread = shares**2 * (1 / chances - 1)
    variance = spread @ (_PLANNED_VARIANCE * blooms + (_PLANNED_DRIFT * blooms) ** 2)
    # An interval also allows for half a bloom that no square showed.
    unseen = spread.sum() / shares.sum()
    totals = shares @ blooms
    return (2 * np.sqrt(variance + unseen**2 / 2) + unseen / 2) / np.where(totals > 0, totals, np.nan)


def _lattice(
    species_map: SpeciesMap, counted: Sequence[str], side_px: int
) -> tuple[NDArray[np.int64], Floats, NDArray[np.int64]]:
    """For each square with imagery: its bounds, its imagery in whole squares, and its blooms by species."""
    grid = species_map.grid
    imaged = dict.fromkeys(grid.windows(side_px), 0)
    for block in grid.windows(_BLOCK_SQUARES * side_px):
        is_imaged = species_map.read(block) != NO_DATA
        for square in grid.tiles_under(block, side_px):
            imaged[square] = int(np.count_nonzero(is_imaged[within(square, block)]))
    bounds, pixels = np.array(list(map(bounds_of, imaged))), np.array(list(imaged.values()))

    found = species_map.blooms()
    squares = _squares_of(found, grid, side_px)
    codes = {name_key(name): code for code, name in enumerate(species_map.classes)}
    blooms = [
        np.bincount(squares[found.codes == codes[name_key(name)]], minlength=pixels.size) for name in counted
    ]
    kept = pixels > 0
    return bounds[kept], pixels[kept] / side_px**2, np.column_stack(blooms)[kept]
