"""A window model's two stages, opened up by family and scale."""

import numpy as np

from forage.features.survey import FeatureGroup, Survey
from forage.model.deep_predictor import DeepPredictor
from forage.model.network import Stage
from forage.model.predictor import Predictor
from forage.model.window_predictor import WindowPredictor

QUESTIONS = {"flower": "flower or ground?", "species": "which species?"}
"""What each stage answers."""


def windows_of(predictor: Predictor) -> WindowPredictor:
    """The predictor itself, or a deep one's gate, whose features say nothing of the network's reasons."""
    windows = predictor.windows if isinstance(predictor, DeepPredictor) else predictor
    assert isinstance(windows, WindowPredictor)
    return windows


def input_groups(stage: Stage, survey: Survey) -> list[FeatureGroup]:
    """The group that each of a stage's inputs belongs to."""
    return [group for group in stage.groups for _ in survey.inputs([group], np.array([0]))]
