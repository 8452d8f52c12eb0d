"""How a result shows itself: described once, rendered for a terminal, a notebook or JSON."""

import base64
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from numbers import Integral, Real
from typing import Any

_NEGLIGIBLE = 1e-9
"""A pixel of 0.1 mm has 1e-8 square metres. Less than this is left over from rounding."""
_MOST_DECIMALS = 10


@dataclass(frozen=True)
class Table:
    """Rows of text and numbers. ``None`` is an undefined value."""

    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]

    def as_text(self) -> str:
        lines = [self.columns, *self._cells()]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        is_text = [any(isinstance(row[index], str) for row in self.rows) for index in range(len(widths))]
        return "\n".join(
            "  ".join(
                cell.ljust(width) if text else cell.rjust(width)
                for cell, width, text in zip(line, widths, is_text, strict=True)
            ).rstrip()
            for line in lines
        )

    def as_html(self) -> str:
        head = "".join(f"<th>{escape(name)}</th>" for name in self.columns)
        rows = ("".join(f"<td>{escape(cell)}</td>" for cell in row) for row in self._cells())
        body = "".join(f"<tr>{row}</tr>" for row in rows)
        return (
            f'<table><thead><tr>{head}</tr></thead><tbody style="white-space:nowrap">{body}</tbody></table>'
        )

    def _cells(self) -> list[tuple[str, ...]]:
        return list(zip(*map(_column, zip(*self.rows, strict=True)), strict=True))


Part = str | Table


class Result(ABC):
    """Whatever a verb returns. The command line prints it, and a notebook displays it."""

    @abstractmethod
    def describe(self) -> list[Part]:
        """Paragraphs and tables, the most important first."""

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """The document that ``--json`` prints. An undefined number is ``None``, never NaN."""

    def illustration(self) -> bytes | None:
        """A PNG to show in a notebook, under the description."""
        return None

    def __str__(self) -> str:
        return "\n\n".join(part if isinstance(part, str) else part.as_text() for part in self.describe())

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        html = [
            f'<p style="white-space:pre-wrap">{escape(part)}</p>' if isinstance(part, str) else part.as_html()
            for part in self.describe()
        ]
        if png := self.illustration():
            html.append(f'<img style="max-width:100%" alt="" src="{data_url(png)}">')
        # Notebooks would set the text between two "$" as a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(html)}</div>'


def data_url(picture: bytes, media_type: str = "image/png") -> str:
    return f"data:{media_type};base64,{base64.b64encode(picture).decode()}"


def format_number(value: float) -> str:
    """Three significant digits, without an exponent, for a number in a sentence.

    >>> [format_number(value) for value in (1234.5, 12.345, 0.000012345, 0.0)]
    ['1,234', '12.3', '0.0000123', '0']
    """
    decimals = max(0, 2 - math.floor(math.log10(abs(value)))) if value else 0
    return f"{value:,.{decimals}f}"


def _column(values: Sequence[object]) -> list[str]:
    """Decimal points line up, and a small number keeps two digits."""
    smallest = min(
        (abs(float(value)) for value in values if isinstance(value, Real) and abs(float(value)) > 0),
        default=0,
    )
    cells = [_cell(value, 1 if smallest >= 10 else 3) for value in values]
    decimals = [len(cell.partition(".")[2]) for cell in cells]
    if any(isinstance(value, str) for value in values):
        return cells
    most = max(decimals)
    return [
        cell.ljust(len(cell) + most - own) if own else cell for cell, own in zip(cells, decimals, strict=True)
    ]


def _cell(value: object, decimals: int) -> str:
    if value is None or value != value:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, Integral):
        return f"{value:,}"
    if isinstance(value, Real):
        if _NEGLIGIBLE <= abs(float(value)) < 0.01:
            return f"{float(f'{value:.2g}'):.{_MOST_DECIMALS}f}".rstrip("0").ljust(len(f"{value:.3f}"), "0")
        return f"{value:,.{decimals}f}"
    return str(value)
