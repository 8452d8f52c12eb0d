"""One reader a format, into one `Labels` type."""

from forage.labels.blanks import BlankRule
from forage.labels.chip import Chip
from forage.labels.labels import Labels
from forage.labels.labelset import LabelSet
from forage.labels.plants import MIN_PLANT_PX, Plant
from forage.labels.reading import read_labels
from forage.labels.shapes import PresenceBox

__all__ = ["MIN_PLANT_PX", "BlankRule", "Chip", "LabelSet", "Labels", "Plant", "PresenceBox", "read_labels"]
