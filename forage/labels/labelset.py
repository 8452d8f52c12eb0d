"""The labels of one run, with one list of classes."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, overload

import numpy as np

from forage.classes import Colour
from forage.display import Part, Result, Table
from forage.labels.blanks import BlankRule
from forage.labels.labels import Labels


@dataclass(frozen=True, eq=False)
class LabelSet(Result, Sequence[Labels]):
    """One `Labels` a picture.

    Attributes
    ----------
    classes
        Ground, then the species in alphabetical order. Codes index this.
    colours
        One for each class.
    rules
        What each source's blank pixels are, and why.
    drafts
        Files that were left out because nobody has checked them.
    """

    pictures: tuple[Labels, ...]
    classes: tuple[str, ...]
    colours: tuple[Colour, ...]
    rules: tuple[BlankRule, ...] = ()
    drafts: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.pictures)

    @overload
    def __getitem__(self, index: int) -> Labels: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Labels]: ...
    def __getitem__(self, index: int | slice) -> Labels | Sequence[Labels]:
        return self.pictures[index]

    def __repr__(self) -> str:
        return f"<LabelSet of {len(self)} pictures: {', '.join(self.classes)}>"

    def counts(self) -> Table:
        """The pixels, plants and pictures of each class."""
        pixels = np.array([labels.pixel_counts for labels in self])
        codes = [plant.code for labels in self for plant in labels.plants]
        plants = [None, *np.bincount(codes, minlength=len(self.classes))[1:].tolist()]
        columns = (self.classes, pixels.sum(0).tolist(), plants, (pixels > 0).sum(0).tolist())
        return Table(["class", "pixels", "plants", "pictures"], list(zip(*columns, strict=True)))

    def describe(self) -> list[Part]:
        notes = [str(rule) for rule in self.rules]
        if boxes := sum(len(labels.presence) for labels in self):
            notes.append(f"Transect boxes with flowers, which label no pixels: {boxes}.")
        if self.drafts:
            notes.append(f"Drafts left out because nobody has checked them: {len(self.drafts)}.")
        return [self.counts(), "\n".join(notes)]

    def to_dict(self) -> dict[str, Any]:
        counts = self.counts()
        return {
            "pictures": len(self),
            "classes": {row[0]: dict(zip(counts.columns[1:], row[1:], strict=True)) for row in counts.rows},
            "sources": [asdict(rule) for rule in self.rules],
            "presence_boxes": sum(len(labels.presence) for labels in self),
            "unchecked_drafts": list(self.drafts),
        }
