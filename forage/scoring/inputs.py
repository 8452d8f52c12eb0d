"""From what the user named to pairs that are ready to count."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from rasterio.io import DatasetReaderBase

from forage.errors import ImageError, UsageError
from forage.imagery import PICTURE_SUFFIXES
from forage.labels import BlankRule, LabelSet, read_labels
from forage.labels.pairing import Pairing
from forage.mapping import MapBatch, SpeciesMap, find_maps
from forage.mapping.files import SPECIES_SUFFIX
from forage.mapping.placement import subfolders
from forage.outputs import distinct_names
from forage.scoring.pairing import Subject, labelled_subjects, mapped_subject, pair_up
from forage.scoring.sides import Drawn, Mapped, Pair, Vocabulary
from forage.scoring.tally import Tally
from forage.sheets import VECTOR_SUFFIXES, is_flight_sheet, read_species

log = logging.getLogger(__name__)

_DEFAULT_MAPS = Path("maps")


@dataclass(frozen=True)
class Inputs:
    sides: tuple[str, str]
    pairs: list[Pair]
    vocabulary: Vocabulary
    rules: tuple[BlankRule, ...]
    unpaired: tuple[str, ...]

    def unknown_labels(self, tallies: Sequence[Tally]) -> tuple[str, ...]:
        """The species that are labelled or were seen on a picture whose map has no such class."""
        unknown = set()
        for pair, tally in zip(self.pairs, tallies, strict=True):
            scores = tally.everything.species
            labelled = {name for name, score in scores.items() if score.recall is not None}
            labelled |= {name for box in tally.boxes for name in box.seen}
            unknown |= labelled - {
                name for code, name in enumerate(pair.classes) if code in pair.judged.recoding
            }
        return tuple(sorted(unknown))


def read_inputs(first: Any, second: Any, species: Any, other_flight: bool, options: dict[str, Any]) -> Inputs:
    """`first` is maps or labels, and `second` labels. `options` are those of `read_labels`."""
    if second is None:
        if not (isinstance(first, str | os.PathLike) and is_flight_sheet(Path(first))):
            raise UsageError("Give the labels to compare with. Only a sheet of flights can stand alone.")
        if not _DEFAULT_MAPS.is_dir():
            raise ImageError(
                f"There is no folder {_DEFAULT_MAPS}. Map the flights, or name their maps' folder first."
            )
        first, second = _DEFAULT_MAPS, first
    options = options | {"species": read_species(species)}

    if _holds_maps(first):
        maps = find_maps(first)
        subjects = [mapped_subject(each) for each in maps]
        classes, rules = [each.classes for each in maps], tuple[BlankRule, ...]()
        for key in "gsd_cm", "full_scale":
            if len(as_mapped := {each.source_options.get(key) for each in maps}) == 1:
                options[key] = options[key] or as_mapped.pop()
        if len(dates := {each.date for each in maps}) == 1 and not other_flight:
            options["date"] = options["date"] or dates.pop()
    elif _is_forages_map(second):
        raise UsageError(f"{_named(second)} is a map and {_named(first)} is not. Give the map first.")
    else:
        own = read_labels(first, **options)
        subjects, classes, rules = labelled_subjects(own), [own.classes], own.rules
    _offer_image(subjects, options)
    if isinstance(second, np.ndarray):
        options["class_names"] = classes[0]
    names = _telling_names(subjects)
    labels = read_labels(second, grids={name: subject.grid for subject, name in names.items()}, **options)
    paired, unpaired = pair_up(subjects, labels, other_flight)
    unpaired += [
        f"{subject.file} has no labels to compare with." for subject in subjects if subject not in paired
    ]
    if unpaired:
        log.warning("%s%s", unpaired[0], f" ({len(unpaired) - 1:,} more are left out.)" * (len(unpaired) > 1))

    species_names = (name for each in [*classes, labels.classes] for name in each[1:])
    vocabulary = Vocabulary(species_names, options["species"])
    file_names = distinct_names([names[subject] for subject in paired])
    pairs = []
    for name, (subject, pieces) in zip(file_names, paired.items(), strict=True):
        sides = _judged(subject, vocabulary), Drawn(tuple(pieces), vocabulary.recoding(labels.classes))
        pairs.append(Pair(name, subject.grid, vocabulary.classes, *sides, subject.find_photo))
    return Inputs((_named(first), _named(second)), pairs, vocabulary, rules + labels.rules, tuple(unpaired))


def _holds_maps(source: Any) -> bool:
    """A folder with neither maps nor labels counts as maps, since that is what the user will have meant."""
    if isinstance(source, list | tuple):
        return any(map(_holds_maps, source))
    if not isinstance(source, str | os.PathLike):
        return isinstance(source, SpeciesMap | MapBatch | DatasetReaderBase)
    path = Path(source)
    if path.is_dir() and not _is_forages_map(path):
        return not any(file.suffix.lower() in {".json", ".xml", *VECTOR_SUFFIXES} for file in path.rglob("*"))
    return path.is_dir() or path.suffix.lower() in PICTURE_SUFFIXES


def _is_forages_map(source: Any) -> bool:
    if isinstance(source, list | tuple):
        return any(map(_is_forages_map, source))
    if not isinstance(source, str | os.PathLike):
        return isinstance(source, SpeciesMap | MapBatch)
    return Path(source).name.endswith(SPECIES_SUFFIX) or any(Path(source).rglob(f"[!.]*{SPECIES_SUFFIX}"))


def _offer_image(subjects: list[Subject], options: dict[str, Any]) -> None:
    """Chips don't bring their mosaic, so where it has moved, the user's picture stands in for it."""
    image = options["image"]
    if image is not None and not (isinstance(image, str | os.PathLike) and Path(image).is_dir()):
        picture = Pairing({key: options[key] for key in ("bands", "gsd_cm", "full_scale")}).open(image)
        options["image"] = picture
        for subject in subjects:
            if subject.fingerprint == picture.fingerprint:
                subject.stand_in = picture


def _judged(subject: Subject, vocabulary: Vocabulary) -> Mapped | Drawn:
    if subject.species_map:
        return Mapped(subject.species_map, vocabulary.recoding(subject.species_map.classes))
    return Drawn(
        tuple(subject.pieces), vocabulary.recoding(subject.pieces[0].labels.classes), on_imagery_only=True
    )


def _telling_names(subjects: list[Subject]) -> dict[Subject, str]:
    """Namesakes get their folders too, so that labels never take one for another."""
    folders = subfolders([Path(subject.file) for subject in subjects])
    return {
        each: "-".join([*folder.parts, each.name]) for each, folder in zip(subjects, folders, strict=True)
    }


def _named(source: Any) -> str:
    if isinstance(source, list | tuple | MapBatch):
        return _named(source[0]) + f" and {len(source) - 1:,} more" * (len(source) > 1)
    if isinstance(source, LabelSet):
        return source[0].source
    if isinstance(source, SpeciesMap | DatasetReaderBase):
        return str(source.path if isinstance(source, SpeciesMap) else source.name)
    return os.fspath(source) if isinstance(source, str | os.PathLike) else f"the {type(source).__name__}"
