"""Errors that a user can mend. Each message gives the file, what was found and what to do."""


class ForageError(Exception):
    """The root of every error that forage raises on purpose."""


class ImageError(ForageError):
    """A picture or map can't be read or used."""


class LabelError(ForageError):
    """Labels can't be read, are ambiguous, or are too few."""


class SheetError(ForageError):
    """A table can't be read, or is ambiguous."""


class ModelError(ForageError):
    """A model is missing, damaged or unfit for the input."""


class OutputError(ForageError):
    """A result can't be written, or would replace something."""


class UsageError(ForageError, ValueError):
    """An option has a value that makes no sense. The command exits with 2."""
