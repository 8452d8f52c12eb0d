"""A folder of labels, at any depth and in the layouts that tools export. Whatever is left out is named."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from forage.classes import RULES
from forage.errors import LabelError
from forage.labels.annotations import RULE_FILE, Chip, Labels
from forage.labels.find_picture import files_in, picture_name, some_of
from forage.labels.formats import DRAWN_FORMATS, FORMATS, coco, format_of, gis, images, yolo
from forage.labels.shapes import Area, Shape
from forage.labels.sources import Context, Kind, LabelFile, LabelSource
from forage.outputs import absolute
from forage.raster.datasets import PICTURE_SUFFIXES
from forage.safe_read import read_text

log = logging.getLogger(__name__)

WHAT_TO_GIVE = (
    "Give LabelMe, COCO, YOLO, Pascal VOC or Cell Counter files, a GIS layer, a class raster, a sheet, "
    "or a folder of crops for each species."
)

_HELD_OUT = re.compile(r"(obj_)?(val|valid|validation|test|testing)(_data)?[_-]?\d*", re.IGNORECASE)
_LABEL_SUFFIXES = {suffix for each in FORMATS for suffix in each.suffixes}
_OWN_OUTPUT = re.compile(r".+\.(aux\.xml|(summary|comparison)\.json|(blooms|patches)\.gpkg)", re.IGNORECASE)
_NOTES_AND_LISTS = re.compile(
    r"(readme.*|licen[cs]e|class(es|_names)|label(s|map|_names)|default|train(val)?|val(id)?|test)\.txt"
    r"|notes\.json",
    re.IGNORECASE,
)
_FEWEST_BOXES_AS_POLYGONS = 20

ReadFile = Callable[[Path, Context], LabelSource | None]


def read_drawn(path: Path, context: Context) -> LabelSource | None:
    """A file, if it is from a labelling tool."""
    file = LabelFile(path)
    if path.name == RULE_FILE:
        rule = file.json.get("rule")
        return LabelSource(file.name, Kind.DRAWN, [], rule=rule if rule in tuple(RULES) else None)
    known = format_of(file, DRAWN_FORMATS)
    return known.read(file, context) if known else None


def holds_labels(folder: Path) -> bool:
    """Whether a folder has, at any depth, a file from a labelling tool or a GIS."""
    files = (LabelFile(path) for path in _files_under(folder) if _may_hold_labels(path))
    return any(format_of(file, (*DRAWN_FORMATS, gis.LAYER)) for file in files if file.path.stat().st_size)


def read_folder(folder: Path, context: Context, read_file: ReadFile = read_drawn) -> LabelSource:
    """The files of labelling tools, or else one GIS layer, class rasters or crops. It may be empty."""
    context = replace(context, finder=replace(context.finder, sole=False))
    paths = sorted(_files_under(folder), key=lambda path: len(path.parts))
    held_out = set() if context.all_splits else _held_out(folder, paths)
    source = _read(folder, [path for path in paths if path not in held_out], context, read_file)
    if held_out and not (source.pictures or source.drafts):
        log.warning("%s has only labels that were set aside for testing, so those are used.", folder)
        return _read(folder, paths, context, read_file)
    return replace(source, held_out=[path for path in sorted(held_out) if _may_hold_labels(path)])


def announce_unread(sources: Sequence[LabelSource]) -> None:
    """Say what each folder holds that is not among the labels, unless it was given as a source too."""
    given = {Path(source.name) for source in sources}
    for source in sources:
        inside = {path for path in given if Path(source.name) in path.parents}
        held_out, unread = (
            [path for path in paths if inside.isdisjoint((path, *path.parents))]
            for paths in (source.held_out, source.unread)
        )
        if held_out:
            labelled = [path for path in held_out if not _is_picture(path)] or held_out
            log.warning(
                "%s: labels set aside for testing are left out, so that they can score a model (%s). "
                "To use such a folder, name it too.",
                source.name,
                some_of(dict.fromkeys(path.parent for path in labelled)),
            )
        if others := [path for path in unread if not _is_picture(path)]:
            text = "%s: %s is not read as part of it. If it holds labels, name it too."
            log.warning(text, source.name, some_of(others))
        if pictures := list(filter(_is_picture, unread)):
            # Chips wait in their folder until someone gets round to them.
            level = logging.INFO if Chip.of(pictures[0]) else logging.WARNING
            text = "%s: pictures without labels are not used (%d): %s."
            log.log(level, text, source.name, len(pictures), some_of(pictures))


def polygons_as_boxes(source: LabelSource) -> LabelSource:
    """Boxes that were exported as polygons are boxes: nobody outlines many plants as exact rectangles."""
    outlines = [shape for labels in source.pictures for shape in labels.shapes if shape.mark is None]
    if len(outlines) < _FEWEST_BOXES_AS_POLYGONS or not all(map(_is_rectangle, outlines)):
        return source
    log.info("%s: every polygon is a rectangle, so they are read as boxes.", source.name)
    pictures = [replace(labels, shapes=tuple(map(_as_box, labels.shapes))) for labels in source.pictures]
    return replace(source, pictures=pictures)


def _is_rectangle(shape: Shape) -> bool:
    if not isinstance(shape.region, Area):
        return False
    sides = shape.region.edges[:, 2:] - shape.region.edges[:, :2]
    sides = sides[sides.any(axis=1)]
    lengths = np.hypot(*sides.T)
    cosines = (sides * np.roll(sides, 1, axis=0)).sum(axis=1) / (lengths * np.roll(lengths, 1))
    return len(sides) == 4 and bool(abs(cosines).max() < 0.01)


def _as_box(shape: Shape) -> Shape:
    if shape.mark or not isinstance(shape.region, Area):
        return shape
    box = Shape.box(shape.name, shape.region.edges, shape.file, shape.number, shape.region)
    return replace(box, is_crowd=shape.is_crowd)


def _files_under(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    if (real := folder.resolve()) in above:  # A link to a folder that holds it.
        return
    for path in files_in(folder):
        if path.is_file():
            yield path
        elif path.is_dir():
            yield from _files_under(path, (*above, real))


def _is_picture(path: Path) -> bool:
    return path.suffix.lower() in PICTURE_SUFFIXES


def _may_hold_labels(path: Path) -> bool:
    return path.suffix.lower() in _LABEL_SUFFIXES and not _OWN_OUTPUT.fullmatch(path.name)


def _held_out(folder: Path, paths: Sequence[Path]) -> set[Path]:
    """The files in a validation or test split: by their folder, by an export's lists, or by COCO's names."""
    # Each by whether it is for training, since an export may name one picture or folder for both.
    listed: defaultdict[bool, set[str]] = defaultdict(set)
    named_folders: defaultdict[bool, set[str]] = defaultdict(set)
    for path in paths:
        is_list = path.suffix == ".txt" and (path.stem == "train" or _HELD_OUT.fullmatch(path.stem))
        if is_list and path.stat().st_size:
            listed[path.stem == "train"].update(map(picture_name, read_text(path, LabelError).splitlines()))
        elif path.suffix in yolo.SETTINGS_SUFFIXES and path.parent == folder and path.stat().st_size:
            for split, place in yolo.read_settings(path).items():
                if split in ("train", "val", "test") and isinstance(place, str):
                    named_folders[split == "train"].update(Path(place).parts)
    names = listed[False] - listed[True]
    folders = named_folders[False] - named_folders[True]

    def is_held_out(path: Path) -> bool:
        parts = path.parts[len(folder.parts) : -1]
        if any(_HELD_OUT.fullmatch(part) or part in folders for part in parts):
            return True
        if path.stem in names and "train" not in parts:  # Splits may number their pictures alike.
            return True
        return bool(_HELD_OUT.fullmatch(coco.subset_of(path))) and coco.COCO.accepts(LabelFile(path))

    return set(filter(is_held_out, paths))


def _read(folder: Path, paths: Sequence[Path], context: Context, read_file: ReadFile) -> LabelSource:
    paths = list(filter(_may_hold_labels, paths))
    drawn = {path: source for path in paths if (source := read_file(path, context))}
    source = _joined(folder, list(drawn.values()))
    if source.pictures or source.drafts or source.lost:
        _refuse_rivals(folder, source.pictures, paths)
    elif layers := [file for file in map(LabelFile, paths) if gis.LAYER.accepts(file)]:
        if len(layers) > 1:
            raise LabelError(
                f"{folder} has several GIS files, such as {layers[0].path}. Name those with labels."
            )
        source = replace(gis.LAYER.read(layers[0], context), name=str(folder), rule=source.rule)
    elif found := images.read_pictures(folder, list(filter(_is_picture, paths)), context):
        source = replace(found, rule=source.rule)
    return replace(source, unread=_unread([path for path in paths if path not in drawn], source))


def _joined(folder: Path, sources: Sequence[LabelSource]) -> LabelSource:
    return LabelSource(
        str(folder),
        Kind.DRAWN,
        pictures=[labels for source in sources for labels in source.pictures],
        drafts=[draft for source in sources for draft in source.drafts],
        lost=[name for source in sources for name in source.lost],
        listed_names={name for source in sources for name in source.listed_names},
        rule=one_rule(sources),
    )


def one_rule(sources: Sequence[LabelSource]) -> str | None:
    """The labelling rule that the sources record, if any does."""
    rules = {source.rule: source.name for source in sources if source.rule}
    if len(rules) > 1:
        raise LabelError(
            f"{' and '.join(rules.values())} follow different labelling rules ({' and '.join(rules)}), and a "
            f"mixture measures neither. Use one of them, or correct {RULE_FILE}."
        )
    return next(iter(rules), None)


def _refuse_rivals(folder: Path, pictures: Sequence[Labels], paths: Sequence[Path]) -> None:
    """Files side by side may share out a picture's species. Elsewhere, one is a backup or a conversion."""
    first_on: dict[object, Path] = {}
    for labels in pictures:
        file = Path(labels.file)
        if labels.picture is None:
            continue
        first = first_on.setdefault((labels.name, labels.picture.fingerprint), file)
        if (first.parent, first.suffix) != (file.parent, file.suffix):
            raise LabelError(
                f"{first} and {file} both label {labels.picture}. Move one out of {folder} or, to join them, "
                "name each as a source of its own."
            )
    if masks := next(filter(images.is_voc_mask, paths), None):
        raise LabelError(
            f"{folder} has both label files, in {Path(pictures[0].file).parent if pictures else folder}, "
            f"and masks, in {masks.parent}. Give the folder of one kind."
        )


def _unread(paths: Sequence[Path], source: LabelSource) -> list[Path]:
    used = {labels.picture.path for labels in source.pictures if labels.picture and labels.picture.path}
    used |= {Path(labels.file) for labels in source.pictures}
    used = set(map(absolute, (*used, *map(Path, source.drafts))))
    # A picture beside its label file may have given way to an embedded copy.
    used |= {path.with_suffix(suffix) for path in used for suffix in (".png", ".jpg")}
    others = (path for path in paths if not images.is_export_extra(path) and absolute(path) not in used)
    return [path for path in others if not _NOTES_AND_LISTS.fullmatch(path.name)]
