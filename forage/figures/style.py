"""The one look of every matplotlib figure."""

from collections.abc import Callable
from functools import wraps
from io import BytesIO
from typing import Any, ParamSpec

import matplotlib
from matplotlib.figure import Figure

Arguments = ParamSpec("Arguments")

INK = "#26251f"
FAINT = "#8a877c"
ACCENT = "#2a6f97"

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
}


def as_png(draw: Callable[Arguments, Figure]) -> Callable[Arguments, bytes]:
    """Decorate a function that builds a ``Figure``, so that it draws in the shared style and returns a PNG.

    Build the figure without pyplot, which would choose a backend and keep the figure alive.
    """

    @wraps(draw)
    def render(*arguments: Arguments.args, **options: Arguments.kwargs) -> bytes:
        png = BytesIO()
        with matplotlib.rc_context(_STYLE):
            draw(*arguments, **options).savefig(png, format="png")
        return png.getvalue()

    return render


def short_name(name: str, characters: int = 32) -> str:
    """A name cut to fit an axis or a legend."""
    return name if len(name) <= characters else name[: characters - 1] + "…"
