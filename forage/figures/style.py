"""The one look of every matplotlib figure."""

import math
from collections.abc import Callable, Sequence
from functools import cache, wraps
from io import BytesIO
from pathlib import Path
from typing import Any, ParamSpec

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager, get_font
from matplotlib.text import Text

from forage.classes import Colour
from forage.figures.fonts import fonts_for, legible

Arguments = ParamSpec("Arguments")

INK = "#26251f"
FAINT = "#8a877c"
ACCENT = "#2a6f97"
PRINT_DPI = 300
_PAGE_WIDTH_IN = 7
_SHORT_NAME = 18
_UNDATED: dict[str, dict[str, Any]] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}

_STYLE: dict[Any, Any] = {
    # Users' names stay text: "$" must not start a formula.
    "text.parse_math": False,
    "text.usetex": False,
    "text.color": INK,
    "font.size": 10,
    "figure.dpi": 130,
    "figure.constrained_layout.use": True,
    "axes.edgecolor": FAINT,
    "axes.labelcolor": INK,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "axes.titleweight": "bold",
    "xtick.color": FAINT,
    "xtick.labelcolor": INK,
    "ytick.color": FAINT,
    "ytick.labelcolor": INK,
    "legend.frameon": False,
    # Text stays text in vector files, so that it can be edited, and the same figure gives the same file.
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    "svg.hashsalt": "forage",
}


def render(draw: Callable[[], Figure], *formats: str) -> list[bytes]:
    """Build a figure in the shared style, and save it in each format: "png", "pdf" or "svg".

    Build it without pyplot, which would choose a backend and keep the figure alive.
    """
    with matplotlib.rc_context(_STYLE):
        figure = draw()
        _choose_fonts(figure)
        files = [BytesIO() for _ in formats]
        for file, format in zip(files, formats, strict=True):
            figure.savefig(file, format=format, metadata=_UNDATED.get(format))
            figure.set_layout_engine("none")  # Laying it out once is enough.
    return [file.getvalue() for file in files]


def as_png(draw: Callable[Arguments, Figure]) -> Callable[Arguments, bytes]:
    """Decorate a function that builds a ``Figure``, so that it returns its `render` as a PNG."""

    @wraps(draw)
    def png(*arguments: Arguments.args, **options: Arguments.kwargs) -> bytes:
        return render(lambda: draw(*arguments, **options), "png")[0]

    return png


def _choose_fonts(figure: Figure) -> None:
    """Give each text the installed fonts that have its letters."""
    for text in figure.findobj(Text):
        if len(paths := fonts_for(text.get_text().replace("\n", " "))) > 1:
            text.set_fontfamily(list(map(_family, paths)))


@cache
def _family(path: Path) -> str:
    fontManager.addfont(path)
    return get_font(path).family_name


def print_figure(height_in: float) -> Figure:
    """As wide as a journal's page. Very tall figures lose resolution rather than fill the memory."""
    return Figure((_PAGE_WIDTH_IN, height_in), dpi=min(PRINT_DPI, 6000 / height_in))


def on_paper(colour: Colour) -> tuple[float, float, float]:
    """A map colour, darkened if it is too pale to see on white."""
    rgb = np.array(colour) / 255
    red, green, blue = rgb * min(1, 0.78 / max(rgb @ [0.299, 0.587, 0.114], 0.01))
    return red, green, blue


def add_legend(figure: Figure, handles: Sequence[Any], names: Sequence[str]) -> None:
    columns = 4 if max(map(len, names), default=0) <= _SHORT_NAME else 3
    figure.legend(
        handles,
        [short_name(name, 28) for name in names],
        loc="outside lower center",
        ncols=columns,
        fontsize=9,
    )


def legend_height_in(entries: int) -> float:
    return 0.2 * math.ceil(entries / 3)


def short_name(name: str, characters: int = 32) -> str:
    """A name that can be drawn, cut to fit an axis or a legend."""
    return legible(name if len(name) <= characters else name[: characters - 1] + "…")
