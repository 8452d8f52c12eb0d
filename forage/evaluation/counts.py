"""Blooms against marks: which were found, which are false and which were missed."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window

from forage.classes import GROUND, Codes
from forage.evaluation.pairing import Pair
from forage.labels.marks import Marks
from forage.metrics import CountScore, match_blooms, share

FOUND, FALSE, MISSED = range(3)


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

    def __getitem__(self, chosen: NDArray) -> "BloomTable":
        return BloomTable(self.places[chosen], *(column[chosen] for column in self._columns))

    def count_score(self, code: int) -> CountScore:
        """Of one species, where every bloom was marked."""
        found, false, missed = self._totals(self.searched & (self.places.codes == code))
        return CountScore.of(labelled=found + missed, counted=found + false, found=found)

    def mark_scores(self, code: int) -> dict[str, float | None]:
        """What one species' marks can tell even where only some blooms were marked."""
        own = self.places.codes == code
        found, _, missed = self._totals(own)
        on_species = int(np.count_nonzero(own & self.on_species & (self.outcomes != FALSE)))
        return {
            "labelled": found + missed,
            "found": found,
            "recall": share(found, found + missed),
            "share_mapped": share(on_species, found + missed),
            "false_on_drawn_ground": self._totals(own & ~self.searched)[FALSE],
        }

    @property
    def _columns(self) -> list[NDArray]:
        return [getattr(self, field.name) for field in fields(self)[1:]]

    def _totals(self, chosen: NDArray[np.bool_]) -> list[int]:
        return np.bincount(self.outcomes[chosen], minlength=3).tolist()


def blooms_in(
    pair: Pair, block: Window, reference: Codes, predicted: Codes, trained: NDArray[np.bool_]
) -> BloomTable:
    """A block's marks and blooms, not yet paired. Those on which the other side has no say are left out."""
    if not pair.bloom_codes:
        return BloomTable.joined([])
    searched = pair.reference.searched(block, reference) & pair.predicted.searched(block, predicted)
    parts = []
    for side, outcome, other_codes, other_has_a_say in (
        (pair.reference, MISSED, predicted, pair.predicted.covered(block, predicted)),
        (pair.predicted, FALSE, reference, np.ones_like(searched)),
    ):
        places = side.blooms(block)
        places = replace(places, codes=pair.classes.recoding(side.classes)[places.codes])
        at = places.rows.astype(np.intp) - block.row_off, places.columns.astype(np.intp) - block.col_off
        table = BloomTable(
            places=places,
            outcomes=np.full(len(places), outcome, np.uint8),
            searched=searched[at],
            trained_on=trained[at],
            on_species=other_codes[at] == places.codes,
            on_ground=other_codes[at] == GROUND,
        )
        parts.append(table[other_has_a_say[at] & np.isin(places.codes, list(pair.bloom_codes))])
    return BloomTable.joined(parts)


def pair_blooms(pair: Pair, unpaired: BloomTable) -> BloomTable:
    """Every mark with its outcome, and the false blooms, from the top down.

    Where not every bloom was marked, one without a mark is false only if it lies on drawn ground.
    """
    places = unpaired.places
    table = unpaired[np.lexsort((places.codes, places.columns, places.rows))]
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
    return table[is_mark | (~is_paired & (table.searched | table.on_ground))]
