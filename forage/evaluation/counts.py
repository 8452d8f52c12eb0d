"""Blooms against marks: which were found, which are false and which were missed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window

from forage.classes import GROUND, Codes
from forage.evaluation.pairing import MapSide, Pair, bare_marks
from forage.geo.grid import bounds_of
from forage.labels.marks import Marks
from forage.metrics import REACH_PX, CountScore, match_blooms, possible_pairs, share

FOUND, FALSE, MISSED = range(3)

Totals = NDArray[np.int64]
"""One species' marks and false blooms, by `searched`, `on_species` and outcome."""


@dataclass(frozen=True, eq=False)
class BloomTable:
    """Marks and counted blooms in a pair's grid, one at each index of the arrays.

    Attributes
    ----------
    outcomes
        ``FOUND`` or ``MISSED`` for a mark, and ``FALSE`` for a bloom, until it is paired. Of a species that
        isn't counted, a mark is found if its pixel is mapped as that species.
    searched
        Whether both sides say where every bloom is, there.
    on_species
        Whether the other side gives its pixel to its species.
    """

    places: Marks
    outcomes: NDArray[np.uint8]
    searched: NDArray[np.bool_]
    trained_on: NDArray[np.bool_]
    on_species: NDArray[np.bool_]
    on_ground: NDArray[np.bool_]

    @classmethod
    def joined(cls, parts: Sequence["BloomTable"]) -> "BloomTable":
        empty = [np.empty(0, np.uint8), *np.empty((4, 0), np.bool_)]
        columns = zip(empty, *(part._columns for part in parts), strict=True)
        return cls(Marks.joined([part.places for part in parts]), *map(np.concatenate, columns))

    def __len__(self) -> int:
        return len(self.outcomes)

    def __getitem__(self, chosen: NDArray | slice) -> "BloomTable":
        return BloomTable(self.places[chosen], *(column[chosen] for column in self._columns))

    def from_the_top(self) -> "BloomTable":
        return self[np.lexsort((self.places.codes, self.places.columns, self.places.rows))]

    @property
    def needs_a_mark(self) -> NDArray[np.bool_]:
        """Where not every bloom was marked, one without a mark is false only if it lies on drawn ground."""
        return self.searched | self.on_ground

    @property
    def _columns(self) -> list[NDArray]:
        return [getattr(self, field.name) for field in fields(self)[1:]]


class BlockBlooms(NamedTuple):
    """What a block holds.

    Attributes
    ----------
    strays
        A map's blooms that are false, since no mark is within their reach. There may be millions.
    """

    unpaired: BloomTable
    strays: BloomTable


@dataclass(frozen=True, eq=False)
class BloomOutcomes:
    """Every mark of a pair with its outcome, and the false blooms.

    Attributes
    ----------
    paired
        All but the strays, from the top down.
    strays
        By the top row of their blocks.
    """

    paired: BloomTable
    strays: Mapping[int, Sequence[BloomTable]]
    class_count: int

    def __len__(self) -> int:
        return sum(map(len, self.parts))

    @property
    def parts(self) -> list[BloomTable]:
        return [self.paired, *chain.from_iterable(self.strays.values())]

    @cached_property
    def totals(self) -> NDArray[np.int64]:
        """The `Totals` by whether they were trained on, and by class code."""
        totals = np.zeros((2, self.class_count, 2, 2, 3), np.int64)
        for part in self.parts:
            keys = part.trained_on, part.places.codes, part.searched, part.on_species, part.outcomes
            cells = np.ravel_multi_index(keys, totals.shape)
            totals += np.bincount(cells, minlength=totals.size).reshape(totals.shape)
        return totals

    def from_the_top(self) -> Iterator[BloomTable]:
        """All of them in order, a row of blocks at a time."""
        tops = sorted(self.strays)
        cuts = np.searchsorted(self.paired.places.rows, [*tops, np.inf])
        for top, (start, stop) in zip(tops, pairwise(cuts), strict=True):
            yield BloomTable.joined([self.paired[start:stop], *self.strays[top]]).from_the_top()


def count_score(totals: Totals) -> CountScore:
    """Where every bloom was marked."""
    _, searched = totals
    found, false, missed = searched.sum(axis=0)
    return CountScore.of(labelled=found + missed, counted=found + false, found=found)


def mark_scores(totals: Totals) -> dict[str, float | None]:
    """What the marks can tell even where only some blooms were marked."""
    found, _, missed = totals.sum(axis=(0, 1)).tolist()
    unsearched, _ = totals
    _, on_species = totals.sum(axis=0)
    return {
        "labelled": found + missed,
        "found": found,
        "recall": share(found, found + missed),
        "share_mapped": share(int(on_species[FOUND] + on_species[MISSED]), found + missed),
        "false_on_drawn_ground": int(unsearched[:, FALSE].sum()),
    }


def blooms_in(
    pair: Pair, block: Window, reference: Codes, predicted: Codes, trained: NDArray[np.bool_]
) -> BlockBlooms:
    """A block's marks and blooms. Those on which the other side has no say are left out."""
    none = BloomTable.joined([])
    if not pair.bloom_codes:
        return BlockBlooms(none, none)
    searched = pair.reference.searched(block, reference) & pair.predicted.searched(block, predicted)
    tables = []
    for side, outcome, other_codes, other_has_a_say in (
        (pair.reference, MISSED, predicted, pair.predicted.covered(block, predicted)),
        (pair.predicted, FALSE, reference, np.ones_like(searched)),
    ):
        places = pair.recoded(side, side.blooms(block))
        at = places.rows.astype(np.intp) - block.row_off, places.columns.astype(np.intp) - block.col_off
        table = BloomTable(
            places=places,
            outcomes=np.full(len(places), outcome, np.uint8),
            searched=searched[at],
            trained_on=trained[at],
            on_species=other_codes[at] == places.codes,
            on_ground=other_codes[at] == GROUND,
        )
        tables.append(table[other_has_a_say[at] & np.isin(places.codes, list(pair.bloom_codes))])
    if not isinstance(pair.predicted, MapSide):
        return BlockBlooms(BloomTable.joined(tables), none)

    marks, blooms = tables
    near = pair.recoded(pair.reference, _reaching_into(block, pair.reference.marks))
    may_pair = np.zeros(len(blooms), np.bool_)
    may_pair[possible_pairs(blooms.places, near)[1]] = True
    strays = blooms[~may_pair & blooms.needs_a_mark]
    return BlockBlooms(
        BloomTable.joined([marks, blooms[may_pair]]), replace(strays, places=bare_marks(strays.places))
    )


def pair_blooms(pair: Pair, blocks: Mapping[Window, BlockBlooms]) -> BloomOutcomes:
    table = BloomTable.joined([each.unpaired for each in blocks.values()]).from_the_top()
    is_mark = table.outcomes == MISSED
    is_counted = np.isin(table.places.codes, list(pair.counted_codes))
    is_paired = is_mark & ~is_counted & table.on_species
    for area in (table.searched, ~table.searched):
        marks, blooms = np.flatnonzero(area & is_mark), np.flatnonzero(area & ~is_mark)
        if table.places.widths[blooms].any() and not table.places.widths[marks].any():
            marks, blooms = blooms, marks  # The first labeller's boxes say more than the second's points.
        partners = match_blooms(table.places[blooms], table.places[marks])
        is_paired[blooms[partners >= 0]] = True
        is_paired[marks[partners[partners >= 0]]] = True
    table.outcomes[is_mark & is_paired] = FOUND
    strays: dict[int, list[BloomTable]] = {}
    for block, each in blocks.items():
        strays.setdefault(block.row_off, []).append(each.strays)
    return BloomOutcomes(table[is_mark | (~is_paired & table.needs_a_mark)], strays, len(pair.classes.names))


def _reaching_into(block: Window, marks: Marks) -> Marks:
    """The marks with which a bloom in the block could pair, and a few more."""
    left, top, right, bottom = bounds_of(block)
    across = np.abs(marks.columns - marks.columns.clip(left, right)) - marks.widths / 2
    down = np.abs(marks.rows - marks.rows.clip(top, bottom)) - marks.heights / 2
    return marks[np.maximum(across, down) <= REACH_PX + 1]
