"""Fonts for users' text, in whatever script it is, for pictures and charts alike."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path

from anyascii import anyascii
from PIL import ImageFont

_NO_LETTER = "\uffff"
"""No font has it, so it shows what a font draws for a letter that it lacks."""
_TRIAL_SIZE_PX = 16

_found: list[Path] = []
"""The installed fonts that earlier letters needed, which are tried first so that a word stays in one."""


@cache
def default_font() -> Path:
    """DejaVu Sans, which comes with matplotlib. It has Latin, Greek, Cyrillic, Arabic and Hebrew."""
    spec = find_spec("matplotlib")  # which doesn't import it
    assert spec and spec.origin
    return Path(spec.origin).parent / "mpl-data" / "fonts" / "ttf" / "DejaVuSans.ttf"


@cache
def font_for(letter: str) -> Path | None:
    """The default font or else an installed one that has the letter. None if there is none."""
    if letter.isascii() or _has(default_font(), letter):
        return default_font()
    path = next((path for path in (*_found, *_installed_fonts()) if _has(path, letter)), None)
    if path and path not in _found:
        _found.append(path)
    return path


def fonts_for(text: str) -> list[Path]:
    """The font files that `text` needs, the default first."""
    return list(dict.fromkeys([default_font(), *filter(None, map(font_for, text))]))


def legible(text: str) -> str:
    """`text`, with Latin letters in place of any that no installed font has."""
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    return "".join(letter if font_for(letter) else anyascii(letter) for letter in text)


@cache
def _installed_fonts() -> list[Path]:
    """Plain sans-serif ones first."""
    from matplotlib.font_manager import findSystemFonts

    # The "last resort" font draws a box for every letter.
    paths = [path for path in map(Path, findSystemFonts()) if "lastresort" not in path.name.lower()]
    return sorted(paths, key=lambda path: ("sans" not in path.name.lower(), "Regular" not in path.name, path))


def _has(path: Path, letter: str) -> bool:
    try:
        font = ImageFont.truetype(path, _TRIAL_SIZE_PX, layout_engine=ImageFont.Layout.BASIC)
        return bytes(font.getmask(letter)) != bytes(font.getmask(_NO_LETTER))
    except OSError:  # It is damaged, or only has bitmaps of other sizes.
        return False
