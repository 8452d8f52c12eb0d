"""Labels and a map over one window, in one list of classes: what is shown, accepted and scored."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from rasterio.windows import Window

from forage.app.store import Square
from forage.classes import GROUND, NO_DATA, UNKNOWN, ClassList, Codes, is_species, look_up
from forage.geo.grid import overlap, paste, shape_of, shifted, within
from forage.labels.marks import Marks
from forage.labels.shapes import Mask
from forage.metrics import match_blooms
from forage.models.base import Blooms, is_unfamiliar
from forage.models.model import Model
from forage.models.predict import predict_window
from forage.raster.picture import Picture

UNSURE = 254
"""Beside class codes and `UNKNOWN`: a pixel that was drawn over, to count neither way."""


@dataclass(frozen=True, eq=False)
class Drawn:
    """What has been labelled in a window.

    Attributes
    ----------
    codes
        `UNKNOWN` where nothing was drawn, even in a complete square.
    marks
        In the picture's pixels. They include those just outside, in the same squares.
    is_complete
        Whether each pixel's square is.
    """

    window: Window
    codes: Codes
    marks: Marks
    is_complete: Mask

    @classmethod
    def of(cls, squares: Sequence[Square], window: Window, classes: ClassList) -> Self:
        codes = np.full(shape_of(window), UNKNOWN, np.uint8)
        is_complete = np.zeros(shape_of(window), bool)
        for square in squares:
            if square.labels and (part := overlap(square.window, window)):
                own = shifted(part, -square.window.col_off, -square.window.row_off)
                painted = look_up(classes.recoding(square.labels.classes), square.labels.rasterise(own))
                painted[painted == UNKNOWN] = UNSURE
                np.copyto(codes[within(part, window)], painted, where=~square.labels.blanks(own))
                is_complete[within(part, window)] |= square.labels.complete
        return cls(window, codes, marks_of(squares, classes), is_complete)

    def with_map(self, taken: "Mapped | None") -> Self:
        """These labels, and a corrected map of the same window that is taken for labels too."""
        if taken is None:
            return self
        codes = np.where(self.codes == UNKNOWN, taken.areas, self.codes)
        blooms = taken.blooms
        zeros = np.zeros(len(blooms))
        points = Marks(
            blooms.codes,
            blooms.columns,
            blooms.rows,
            widths=zeros,
            heights=zeros,
            files=zeros.astype(object),
            numbers=zeros.astype(np.int64),
        )
        return replace(self, codes=codes, marks=Marks.joined([self.marks, points]))


def marks_of(squares: Iterable[Square], classes: ClassList) -> Marks:
    """The marks of some squares, in their picture's pixels."""
    parts = []
    for square in squares:
        if square.labels:
            marks = square.labels.marks
            own = replace(marks, codes=classes.recoding(square.labels.classes)[marks.codes])
            parts.append(own.shifted(square.window.col_off, square.window.row_off))
    return Marks.joined(parts)


@dataclass(frozen=True, eq=False)
class Mapped:
    """What a model makes of a window. `counted` holds the codes of the species that it counts."""

    window: Window
    species: Codes
    blooms: Blooms
    unfamiliar: Mask
    counted: tuple[int, ...]

    @classmethod
    def of(cls, model: Model, picture: Picture, window: Window, classes: ClassList) -> Self:
        found = predict_window(model.predictor, picture, window, gsd_m=model.gsd_m)
        recoding = classes.recoding(model.classes)
        return cls(
            window=window,
            species=look_up(recoding, found.species),
            blooms=replace(found.blooms, codes=recoding[found.blooms.codes]),
            unfamiliar=found.per_pixel(is_unfamiliar(found.unfamiliarity)),
            counted=tuple(map(classes.code, model.counted)),
        )

    def with_part(self, other: Self) -> Self:
        """With another model's map wherever its window lies."""
        species = self.species.copy()
        paste(other.species, other.window, species, self.window)
        (top, bottom), (left, right) = other.window.toranges()
        own = self.blooms
        is_outside = (own.columns < left) | (own.columns >= right) | (own.rows < top) | (own.rows >= bottom)
        blooms = Blooms.joined([own[is_outside], other.blooms.within(self.window)])
        return replace(self, species=species, blooms=blooms)

    def corrected(self, drawn: Drawn) -> Self:
        """Without whatever the labels of the same window overrule or have said already."""
        is_settled = drawn.is_complete | (drawn.codes != UNKNOWN)
        is_new = ~_under(self.blooms, is_settled, self.window)
        # A mark stands in for the bloom beside it, even for one of another species.
        blooms = replace(self.blooms, codes=np.zeros_like(self.blooms.codes))
        marks = replace(drawn.marks, codes=np.zeros_like(drawn.marks.codes))
        is_new &= match_blooms(blooms, marks) < 0
        return replace(self, species=np.where(is_settled, NO_DATA, self.species), blooms=self.blooms[is_new])

    @property
    def areas(self) -> Codes:
        """The species that aren't counted. For the others, a bloom's centre is all that a label says."""
        return np.where(np.isin(self.species, self.counted), GROUND, self.species)


def share_right(first: Mapped, earlier: Drawn, final: Drawn) -> float | None:
    """How much of a square's first map its final labels bear out. None if neither has a flower.

    It is the mean F1 of the species in either: of blooms where marked or counted, and else of pixels.
    What was labelled `earlier` is left out, since the model had learned from it.
    """
    first = first.corrected(earlier)
    is_judged = (final.codes != UNSURE) & (first.species != NO_DATA)
    marks = final.marks.within(first.window)
    marks = marks[match_blooms(marks, earlier.marks, reach_px=1) < 0]
    blooms = first.blooms[_under(first.blooms, is_judged, first.window)]
    is_hit = match_blooms(blooms, marks) >= 0
    mapped, labelled = first.species[is_judged], final.codes[is_judged]
    present = np.unique(np.concatenate([np.unique(mapped), np.unique(labelled), marks.codes, blooms.codes]))
    scores = []
    for code in present[is_species(present)]:
        if code in first.counted or code in marks.codes:
            hits = np.count_nonzero(is_hit & (blooms.codes == code))
            total = np.count_nonzero(blooms.codes == code) + np.count_nonzero(marks.codes == code)
        else:
            hits = np.count_nonzero((mapped == code) & (labelled == code))
            total = np.count_nonzero(mapped == code) + np.count_nonzero(labelled == code)
        if total:
            scores.append(2 * hits / total)
    return float(np.mean(scores)) if scores else None


def _under(blooms: Blooms, mask: Mask, window: Window) -> Mask:
    return mask[blooms.rows.astype(int) - window.row_off, blooms.columns.astype(int) - window.col_off]
