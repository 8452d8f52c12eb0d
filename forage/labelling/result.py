"""The chips that one run cut."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from forage.display import Part, Result, Table
from forage.figures.legend import encode_png
from forage.figures.overlay import contact_sheet
from forage.labels import Chip
from forage.labels.chip import CHECKED_FLAG, COMPLETE_FLAG

_THUMBNAIL_PX, _ACROSS, _MOST_SHOWN = 200, 5, 40


@dataclass(frozen=True)
class CutChip:
    """A chip's file and place. The rest is None unless a model chose it."""

    path: Path
    place: Chip
    uncertainty: float | None = None
    unfamiliar_share: float | None = None
    drafted_shapes: int | None = None

    def to_dict(self) -> dict[str, Any]:
        column, row, width, height = self.place.window.flatten()
        place = {
            "mosaic": str(self.place.mosaic),
            "column": column,
            "row": row,
            "width": width,
            "height": height,
        }
        return (
            {name: value for name, value in vars(self).items() if name != "place"}
            | place
            | {"path": str(self.path)}
        )


@dataclass(frozen=True)
class Chips(Result):
    """New chips, the most useful first, and how many the folder already had of the same mosaics."""

    folder: Path
    chips: tuple[CutChip, ...]
    earlier: int = 0

    def describe(self) -> list[Part]:
        kept = f", beside the {self.earlier} already there" if self.earlier else ""
        heading = f"Chips cut into {self.folder}{kept}: {len(self.chips)}. The most useful come first."
        folder = shlex.quote(str(self.folder))
        steps = f"  labelme {folder} --flags {COMPLETE_FLAG}\n  forage train {folder}"
        if self.chips[0].drafted_shapes is None:
            table = Table(["chip"], [[chip.path.name] for chip in self.chips])
            advice = f"Outline every plant in bloom. Where there is none, tick {COMPLETE_FLAG!r} and save."
        else:
            rows = [
                [chip.path.name, chip.uncertainty, chip.unfamiliar_share, chip.drafted_shapes]
                for chip in self.chips
            ]
            table = Table(["chip", "uncertainty", "unfamiliar share", "drafted shapes"], rows)
            advice = f"A draft is used only once you have corrected it and ticked {CHECKED_FLAG!r}."
            steps += " --overwrite"
        return [heading, table, f"{advice}\n{steps}"]

    def to_dict(self) -> dict[str, Any]:
        return {
            "folder": str(self.folder),
            "earlier": self.earlier,
            "chips": [chip.to_dict() for chip in self.chips],
        }

    def illustration(self) -> bytes:
        tiles = [
            (f"column {chip.place.window.col_off}, row {chip.place.window.row_off}", _thumbnail(chip.path))
            for chip in self.chips[:_MOST_SHOWN]
        ]
        return encode_png(contact_sheet(tiles, _ACROSS))


def _thumbnail(path: Path) -> NDArray[np.uint8]:
    with Image.open(path) as picture:
        picture.thumbnail((_THUMBNAIL_PX, _THUMBNAIL_PX))
        return np.asarray(picture.convert("RGB"))
