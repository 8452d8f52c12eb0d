"""The chips that one run cut."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from forage.display import Part, Result, Table
from forage.figures.legend import PAPER, encode_png
from forage.labels import Chip
from forage.labels.chip import CHECKED_FLAG, COMPLETE_FLAG

_THUMBNAIL_PX, _GAP_PX, _ACROSS, _MOST_SHOWN = 180, 6, 5, 40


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
        return [
            heading,
            table,
            f"{advice}\n  labelme {folder} --flags {COMPLETE_FLAG}\n  forage train {folder}",
        ]

    def to_dict(self) -> dict[str, Any]:
        return {
            "folder": str(self.folder),
            "earlier": self.earlier,
            "chips": [chip.to_dict() for chip in self.chips],
        }

    def illustration(self) -> bytes:
        shown, pitch = self.chips[:_MOST_SHOWN], _THUMBNAIL_PX + _GAP_PX
        sheet = Image.new("RGB", (pitch * min(len(shown), _ACROSS), pitch * -(-len(shown) // _ACROSS)), PAPER)
        for index, chip in enumerate(shown):
            with Image.open(chip.path) as picture:
                picture.thumbnail((_THUMBNAIL_PX, _THUMBNAIL_PX))
                sheet.paste(picture, (index % _ACROSS * pitch, index // _ACROSS * pitch))
        return encode_png(np.asarray(sheet))
