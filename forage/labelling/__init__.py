"""What to label: chips of a mosaic, chosen to teach a model the most."""

from forage.labelling.cutting import chips
from forage.labelling.result import Chips, CutChip

__all__ = ["Chips", "CutChip", "chips"]
