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
from forage.figures.previews import PAPER, Image, blend, paint, write_text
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
# On a photo, colour alone won't do: red is lost in foliage to the colour-blind, and flowers have any colour.
_PATTERNS = {PixelOutcome.FALSE_NEGATIVE: "striped", PixelOutcome.WRONG_SPECIES: "dotted"}
_PATTERN_PX = 6
_BLACK = (0, 0, 0)
_BLOOM_SYMBOLS = (("dot", PAPER, _BLACK), ("cross", (255, 150, 0), _BLACK), ("square", (0, 90, 255), PAPER))
"""For a found, a false and a missed bloom: its shape, its colour and that of its rim."""
_BLOOM_RADII_PX = (4, 11)
_GUTTER_PX = 8
_CAPTION_PX = 24
_MOST_CLASSES_WITH_NUMBERS = 20


@dataclass(frozen=True)
class Wording:
    """The words for the two sides, and for each outcome of a pixel and of a bloom."""

    predicted: str
    reference: str
    outcomes: tuple[str, ...]
    blooms: tuple[str, str, str]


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
    ("found", "false", "missed"),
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
    ("both", "first only", "second only"),
)


def legend(outcomes: NDArray[np.uint8], wording: Wording, blended: bool) -> list[tuple[str, Colour]]:
    """The three main outcomes, and any other that shows."""
    shown = {PixelOutcome.BOTH, PixelOutcome.FALSE_POSITIVE, PixelOutcome.FALSE_NEGATIVE}
    shown |= {outcome for outcome in PixelOutcome if outcome.value in outcomes}
    order = sorted(
        shown - ({PixelOutcome.NEITHER} if blended else set()),
        key=lambda outcome: outcome or len(PixelOutcome),
    )
    patterns = {outcome: f" ({name})" for outcome, name in _PATTERNS.items() if blended}
    return [(wording.outcomes[outcome] + patterns.get(outcome, ""), COLOURS[outcome]) for outcome in order]


def blended(photo: Image, outcomes: NDArray[np.uint8]) -> Image:
    """The photo shows plainly where both sides have nothing, and through the colours elsewhere."""
    painted = paint(outcomes, COLOURS)
    errors = (outcomes >= PixelOutcome.FALSE_POSITIVE.value) & (outcomes <= PixelOutcome.WRONG_SPECIES.value)
    # Errors are often thin rims, which need more paint to be seen.
    shown = blend(blend(photo, painted, outcomes != PixelOutcome.NEITHER.value, 0.5), painted, errors, 0.5)
    for row in range(_PATTERN_PX):
        stripes = np.s_[row::_PATTERN_PX, -row % _PATTERN_PX :: _PATTERN_PX]
        shown[stripes][outcomes[stripes] == PixelOutcome.FALSE_NEGATIVE.value] = PAPER
    dots = np.s_[:: _PATTERN_PX // 2, :: _PATTERN_PX // 2]
    shown[dots][outcomes[dots] == PixelOutcome.WRONG_SPECIES.value] = 0
    return shown


class BloomSymbols:
    """A symbol on each bloom, of a shape and a colour by whether it was found, false or missed.

    Each has a rim that contrasts with it, so that it shows on any flower. Errors lie on top.
    """

    def __init__(self, photo: Image, scale: float) -> None:
        self._photo = photo
        self._radius = int(np.clip(scale * _BLOOM_RADII_PX[1], *_BLOOM_RADII_PX))
        # With a margin, for the symbols that reach in from outside.
        self._centres = np.zeros((len(_BLOOM_SYMBOLS), *np.add(photo.shape[:2], 2 * self._radius)), np.uint8)

    def add(
        self, columns: NDArray[np.float64], rows: NDArray[np.float64], outcomes: NDArray[np.uint8]
    ) -> None:
        _, height, width = self._centres.shape
        columns, rows = columns + self._radius, rows + self._radius
        near = np.flatnonzero((columns >= 0) & (columns < width) & (rows >= 0) & (rows < height))
        self._centres[outcomes[near], rows[near].astype(int), columns[near].astype(int)] = 1

    def drawn(self) -> Image:
        """Symbols are stamped by dilation, which takes no longer for a million than for one."""
        shown, radius = self._photo.copy(), self._radius
        corners = radius * np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
        middle = radius + 2
        strokes = {"dot": np.zeros((1, 2, 2)), "cross": corners[[[0, 2], [1, 3]]], "square": corners[None]}
        for centres, (symbol, colour, rim) in zip(self._centres, _BLOOM_SYMBOLS, strict=True):
            stamp = np.zeros((2 * middle + 1,) * 2, np.uint8)
            lines = list((middle + strokes[symbol]).astype(np.int32))
            cv2.polylines(stamp, lines, True, 1, radius // 2 if symbol == "dot" else 2)
            body = cv2.dilate(centres, stamp)
            for covered, ink in ((cv2.dilate(body, np.ones((3, 3), np.uint8)), rim), (body, colour)):
                shown[covered[radius:-radius, radius:-radius] > 0] = ink
        return shown


def bloom_legend(counts: NDArray[np.int64], wording: Wording) -> list[tuple[str, Colour]]:
    entries = zip(wording.blooms, counts, _BLOOM_SYMBOLS, strict=True)
    return [(f"{name}: {count:,} ({symbol})", colour) for name, count, (symbol, colour, _) in entries]


def contact_sheet(tiles: Sequence[tuple[str, Image]], across: int = 3) -> Image:
    """Pictures in rows, each under its caption."""
    height = max(tile.shape[0] for _, tile in tiles) + _CAPTION_PX
    width = max(tile.shape[1] for _, tile in tiles) + _GUTTER_PX
    rows, columns = -(-len(tiles) // across), min(len(tiles), across)
    sheet = np.full((rows * height, columns * width - _GUTTER_PX, 3), PAPER, np.uint8)
    for index, (caption, tile) in enumerate(tiles):
        top, left = index // across * height + _CAPTION_PX, index % across * width
        sheet[top : top + tile.shape[0], left : left + tile.shape[1]] = tile
        write_text(sheet, caption, left, top - _CAPTION_PX + 5, size_px=13, colour=(90, 90, 90))
    return sheet


@as_png
def confusion_figure(
    classes: Sequence[str],
    counts: NDArray[np.int64],
    *,
    rows: str = "labelled as",
    columns: str = "mapped as",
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
    figure.suptitle("Where each class's pixels went", fontweight="bold")

    if len(classes) <= _MOST_CLASSES_WITH_NUMBERS:
        brief = EngFormatter(sep="", useMathText=False, usetex=False)
        for (row, column), count in np.ndenumerate(counts):
            part = shares[row, column]
            text = f"{part:.1%}\n{brief(float(f'{count:.3g}'))} px" if count else "·"
            axes.text(
                column, row, text, ha="center", va="center", size=8, color="white" if part > 0.55 else INK
            )
    return figure
