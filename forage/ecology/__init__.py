"""What a map means for bees: patches, plots, hives and seasons, areas that can be published, and a viewer."""

from forage.ecology.estimating import Estimate, estimate
from forage.ecology.patching import Patches, patches
from forage.ecology.sampling import Sample, sample
from forage.ecology.summarizing import summarize
from forage.ecology.summary import Summary
from forage.ecology.viewing import View, view

__all__ = [
    "Estimate",
    "Patches",
    "Sample",
    "Summary",
    "View",
    "estimate",
    "patches",
    "sample",
    "summarize",
    "view",
]
