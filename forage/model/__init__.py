"""The two stages, the second look, pixel edges and the model file."""

from forage.model.model import ClassCount, Footprint, Model, load_model
from forage.model.validation import Finding, SpeciesScore, Validation

__all__ = ["ClassCount", "Finding", "Footprint", "Model", "SpeciesScore", "Validation", "load_model"]
