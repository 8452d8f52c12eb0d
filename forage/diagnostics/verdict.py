"""A conclusion in plain words, with its remedy."""

from dataclasses import dataclass

LEVELS = ALARM, CAUTION, NOTE, PASSED = "alarm", "caution", "note", "passed"
"""The scores or maps can't be trusted; they can, within a limit; advice; checked and found sound."""


@dataclass(frozen=True)
class Verdict:
    """One conclusion. `level` is one of ``LEVELS``, and `kind` is for programs."""

    level: str
    kind: str
    species: tuple[str, ...]
    message: str
