"""From names as they were typed to one list of classes."""

import logging
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from difflib import SequenceMatcher

from forage.classes import GROUND_NAME, MAX_SPECIES, means_ground, means_ignore, name_key
from forage.errors import LabelError
from forage.labels.labels import Labels
from forage.labels.shapes import HOLE_NAME, IGNORE_NAME
from forage.sheets import SpeciesTable

log = logging.getLogger(__name__)

_NEARLY_THE_SAME = 0.88


class Names:
    """Each name's class: ground, `IGNORE_NAME`, or a species in its commonest spelling."""

    def __init__(self, pictures: Iterable[Labels], table: SpeciesTable) -> None:
        self.table = table
        typed: Counter[str] = Counter()
        files: dict[str, str] = {}
        for labels in pictures:
            typed.update(shape.name for shape in labels.shapes)
            files |= {shape.name: labels.file for shape in labels.shapes if shape.name not in files}
        for name, file in files.items():
            if not table.key(name):
                raise LabelError(f"{file}: the class {name!r} has no name. Name it, or write __ignore__.")
        self._spellings: dict[str, str] = {}
        self._classes = {
            name: self.class_of(name) for name in sorted(typed, key=lambda name: (-typed[name], name))
        }
        self.species = sorted(set(self._classes.values()) - {GROUND_NAME, IGNORE_NAME}, key=name_key)
        if len(self.species) > MAX_SPECIES:
            raise LabelError(
                f"The labels name {len(self.species)} species, over the limit of {MAX_SPECIES}. "
                "Name each shape after its species, not after the single plant."
            )
        self._point_out({self._classes[name]: file for name, file in files.items()})

    def class_of(self, typed: str) -> str:
        name = self.table.resolve(typed)
        if means_ground(name):
            return GROUND_NAME
        return IGNORE_NAME if means_ignore(name) else self._spellings.setdefault(name_key(name), name)

    def draws_ground(self, labels: Labels) -> bool:
        """Whether any shape is ground. A hole doesn't show that the labeller set out to draw ground."""
        typed = {shape.name for shape in labels.shapes}
        return any(self._classes[name] == GROUND_NAME and name.strip().lower() != HOLE_NAME for name in typed)

    def applied_to(self, labels: Labels) -> Labels:
        shapes = (
            shape
            if self._classes[shape.name] == shape.name
            else replace(shape, name=self._classes[shape.name])
            for shape in labels.shapes
        )
        presence = (
            replace(box, species=tuple(dict.fromkeys(map(self.class_of, box.species))))
            for box in labels.presence
        )
        return replace(
            labels, shapes=tuple(shapes), presence=tuple(presence), classes=(GROUND_NAME, *self.species)
        )

    def _point_out(self, files: dict[str, str]) -> None:
        listed = set(self.table.names.values())
        others = {*self.species, *listed, GROUND_NAME}
        for name in (name for name in self.species if name not in listed):
            if listed:
                log.warning("%s: %r is not in the species table, and is kept as it is.", files[name], name)
            others.remove(name)
            for other in sorted(other for other in others if are_alike(name, other)):
                log.warning(
                    "%r (in %s) and %r are nearly the same name, but are kept apart. If they are one class, "
                    "correct the labels or list one as an alias in a --species table.",
                    name, files[name], other,
                )  # fmt: skip


def are_alike(first: str, second: str) -> bool:
    """Whether one name looks like the other, mistyped. Aster 1 and Aster 2 differ on purpose."""
    first, second = name_key(first)[:100], name_key(second)[:100]
    if re.findall(r"\d+", first) != re.findall(r"\d+", second):
        return False
    matcher = SequenceMatcher(None, first, second)
    is_transposed = len(first) > 4 and sorted(first) == sorted(second)
    return is_transposed or (
        matcher.quick_ratio() >= _NEARLY_THE_SAME and matcher.ratio() >= _NEARLY_THE_SAME
    )
