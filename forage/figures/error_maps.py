"""Pictures of where two sides agree and differ."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import cv2
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from numpy.typing import NDArray

from forage.classes import Colour
from forage.figures.previews import PAPER, Image, blend, paint
from forage.figures.style import INK, as_png, short_name


class PixelOutcome(IntEnum):
    """What an overlay says of a pixel. Unlabelled is 0, which is what a raster holds until it is written."""

    UNLABELLED = 0
    NEITHER = 1
    BOTH = 2
    FALSE_POSITIVE = 3
    FALSE_NEGATIVE = 4
    WRONG_SPECIES = 5
    NO_DATA = 6


COLOURS: tuple[Colour, ...] = (
    (128, 128, 128),
    (0, 0, 0),
    (255, 255, 255),
    (134, 26, 187),
    (228, 16, 15),
    (255, 190, 0),
    (150, 190, 210),
)
_GUTTER_PX = 8
_CAPTION_PX = 24
_MOST_CLASSES_WITH_NUMBERS = 20


@dataclass(frozen=True)
class Wording:
    """The words for the two sides, and for each outcome."""

    predicted: str
    reference: str
    outcomes: tuple[str, ...]


MAP_WORDING = Wording(
    "mapped as",
    "labelled as",
    (
        "not labelled",
        "rightly absent",
        "found",
        "false positive",
        "false negative",
        "flower, wrong species",
        "no data",
    ),
)
LABELLER_WORDING = Wording(
    "first labeller",
    "second labeller",
    (
        "not labelled by the second",
        "neither",
        "both",
        "first only",
        "second only",
        "flower, other species",
        "no data, or not labelled by the first",
    ),
)


def legend(outcomes: NDArray[np.uint8], wording: Wording, blended: bool) -> list[tuple[str, Colour]]:
    """The three main outcomes, and any other that shows."""
    shown = {PixelOutcome.BOTH, PixelOutcome.FALSE_POSITIVE, PixelOutcome.FALSE_NEGATIVE}
    shown |= {outcome for outcome in PixelOutcome if (outcomes == outcome.value).any()}
    order = sorted(
        shown - ({PixelOutcome.NEITHER} if blended else set()),
        key=lambda outcome: outcome or len(PixelOutcome),
    )
    return [(wording.outcomes[outcome], COLOURS[outcome]) for outcome in order]


def blended(photo: Image, outcomes: NDArray[np.uint8]) -> Image:
    """The photo shows plainly where both sides have nothing, and through the colours elsewhere."""
    painted = paint(outcomes, COLOURS)
    errors = (outcomes >= PixelOutcome.FALSE_POSITIVE.value) & (outcomes <= PixelOutcome.WRONG_SPECIES.value)
    # Errors are often thin rims, which need more paint to be seen.
    return blend(blend(photo, painted, outcomes != PixelOutcome.NEITHER.value, 0.5), painted, errors, 0.5)


def contact_sheet(tiles: Sequence[tuple[str, Image]], across: int = 3) -> Image:
    """Pictures in rows, each under its caption."""
    height = max(tile.shape[0] for _, tile in tiles) + _CAPTION_PX
    width = max(tile.shape[1] for _, tile in tiles) + _GUTTER_PX
    rows, columns = -(-len(tiles) // across), min(len(tiles), across)
    sheet = np.full((rows * height, columns * width - _GUTTER_PX, 3), PAPER, np.uint8)
    for index, (caption, tile) in enumerate(tiles):
        top, left = index // across * height + _CAPTION_PX, index % across * width
        sheet[top : top + tile.shape[0], left : left + tile.shape[1]] = tile
        cv2.putText(
            sheet, caption, (left, top - 6), cv2.FONT_HERSHEY_SIMPLEX, 0.45, (90, 90, 90), 1, cv2.LINE_AA
        )
    return sheet


@as_png
def confusion_figure(
    classes: Sequence[str],
    counts: NDArray[np.int64],
    *,
    rows: str = "labelled as",
    columns: str = "mapped as",
    title: str = "Where each class's pixels went",
) -> Figure:
    """Draw pixel counts, shaded by their share of the row: else ground would outshine every species."""
    totals = counts.sum(axis=1, keepdims=True)
    shares = counts / np.maximum(totals, 1)
    side_in = min(3.4 + 0.62 * len(classes), 18)
    figure = Figure(figsize=(side_in + 0.4, side_in))
    axes = figure.subplots()
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)

    names = [short_name(name) for name in classes]
    axes.set_xticks(range(len(names)), names, rotation=35, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel=columns, ylabel=rows)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    figure.suptitle(title, fontweight="bold")

    if len(classes) <= _MOST_CLASSES_WITH_NUMBERS:
        brief = EngFormatter(sep="", useMathText=False, usetex=False)
        for (row, column), count in np.ndenumerate(counts):
            part = shares[row, column]
            text = f"{part:.1%}\n{brief(float(f'{count:.3g}'))} px" if count else "·"
            axes.text(
                column, row, text, ha="center", va="center", size=8, color="white" if part > 0.55 else INK
            )
    return figure
