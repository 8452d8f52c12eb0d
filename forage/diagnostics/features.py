"""A window model's two stages, opened up by family and scale."""

import numpy as np

from forage.errors import ModelError
from forage.features.survey import FeatureGroup, Survey
from forage.model import Model
from forage.model.network import Stage
from forage.model.window_predictor import WindowPredictor

QUESTIONS = {"flower": "flower or ground?", "species": "which species?"}
"""What each stage answers."""


def window_predictor(model: Model) -> WindowPredictor:
    if not isinstance(model.predictor, WindowPredictor):
        raise ModelError(
            f"{model.path or 'The model'} is of kind {model.predictor.kind!r}, and only one of kind "
            f"{WindowPredictor.kind!r} has features to look into. Use a model from `forage train`."
        )
    return model.predictor


def input_groups(stage: Stage, survey: Survey) -> list[FeatureGroup]:
    """The group that each of a stage's inputs belongs to."""
    return [group for group in stage.groups for _ in survey.inputs([group], np.array([0]))]
