"""A filled sheet of check points."""

import os
from collections import Counter
from pathlib import Path

from forage.classes import GROUND
from forage.ecology.design import DESIGN_FILE, Design
from forage.ecology.sources import Source
from forage.errors import SheetError
from forage.sheets import SHEET_SUFFIXES, Sheet, SpeciesTable, read_sheet
from forage.sheets.species import SPECIES_HEADINGS, means_no_flowers

OTHER, UNSURE = "other", "unsure"

_COLUMNS = {"point": (), "species": (*SPECIES_HEADINGS, "answer", "truth"), "sample": ()}
_HAND_PICKED = (
    "Only the random points of `forage sample` can give an interval; score labels with `forage compare`."
)


def read_answers(
    source: Source, folder: Path | None, aliases: SpeciesTable
) -> tuple[Design, dict[str, int | None]]:
    """The design in `folder` (default: the sheet's own), and each point's true class.

    A flower that the map has no class for gets the code after its last. An unsure point gets None.
    """
    if isinstance(source, str | os.PathLike) and Path(source).suffix.lower() not in SHEET_SUFFIXES:
        raise SheetError(f"{source} is not a sheet of check points. {_HAND_PICKED}")
    sheet = read_sheet(source, _COLUMNS, required=["species"])
    if not sheet.has("point", "sample"):
        raise SheetError(
            f"{sheet.name} lacks the 'point' and 'sample' columns of a sheet of check points. {_HAND_PICKED}"
        )
    path = (folder or sheet.folder) / DESIGN_FILE
    design = Design.read(path)
    points = _points(sheet, design, path)

    codes: dict[str, int | None] = {OTHER: len(design.classes), UNSURE: None, "?": None}
    codes |= {aliases.key(name): code for code, name in enumerate(design.classes)}
    answers = sheet.texts("species")
    choices = ", ".join([*design.classes, OTHER]) + f" or {UNSURE}"
    for index, answer in enumerate(answers):
        if not answer:
            blank = answers.count("")
            raise sheet.error(
                index, f"there is no answer ({blank} of {len(answers)} have none). Write {choices}."
            )
        if aliases.key(answer) not in codes and not means_no_flowers(answer):
            raise sheet.error(index, f"{answer!r} is none of the map's classes. Write {choices}.")
    truths = (codes.get(aliases.key(answer), GROUND) for answer in answers)
    return design, dict(zip(points, truths, strict=True))


def _points(sheet: Sheet, design: Design, path: Path) -> list[str]:
    """The point on each row. Every point must be there, once: leaving some out would bias the sample."""
    points, tag = [point.upper() for point in sheet.texts("point")], design.tag
    rows_of = Counter(points)
    for index, (point, sample) in enumerate(zip(points, sheet.texts("sample"), strict=True)):
        if point not in design.points:
            raise sheet.error(index, f"{point!r} is no point of this sample. Delete the row.")
        if sample.lower() != tag:
            raise sheet.error(
                index,
                f"this is from the sample {sample!r}, but {path} is of {tag!r}. Give its own --sample.",
            )
        if rows_of[point] > 1:
            raise sheet.error(index, f"{point} is on {rows_of[point]} rows. Keep one.")
    if missing := [point for point in design.points if point not in rows_of]:
        raise SheetError(
            f"{sheet.name} lacks {len(missing)} of the sample's points, such as {missing[0]}. "
            f"Put them back, and write {UNSURE} for any that can't be judged."
        )
    return points
