"""What counts as familiar ground. It is taken from the pictures as they are: views stray too far."""

from collections.abc import Callable, Sequence

import numpy as np
from sklearn.cluster import KMeans

from forage.features.survey import FeatureGroup, Survey
from forage.features.windows import WINDOW
from forage.model.familiarity import Familiarity
from forage.training.samples import Samples, draw_places
from forage.training.tiles import Tile

_FAMILIES = ("colour", "texture", "edges", "textons")
_PROTOTYPES = 48
_POINTS = 4000
_LEAST_VARIANCE = 0.1
"""Added to each direction's, so that whitening doesn't magnify noise."""


def fit_familiarity(
    tiles: Sequence[Tile],
    survey_of: Callable[[Tile], Survey],
    groups: Sequence[FeatureGroup],
    classes: range,
    rng: np.random.Generator,
) -> Familiarity:
    """Prototypes in some of the flower stage's `groups`. The limit is set later, from held-out ground."""
    compared = [group for group in groups if group.scale == WINDOW and group.family in _FAMILIES] or groups
    samples = Samples()
    for tile in tiles:
        survey, places = survey_of(tile), draw_places(tile.codes, classes, 1, rng)
        samples.add(survey.inputs(compared, survey.cells_at(places.rows, places.columns)).T, places)
    widths = [len(values) for values in survey.features(groups)]
    rows = np.flatnonzero(np.repeat([group in compared for group in groups], widths))
    inputs, _, weights = samples.tempered()
    points = inputs[rng.choice(len(inputs), _POINTS, p=weights / weights.sum())]

    # Whitened, features that usually go together count when they part.
    mean, spread = points.mean(axis=0), points.std(axis=0) + 1e-3
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov((points / spread).T)))
    whitening = np.ascontiguousarray((axes / np.sqrt(variances + _LEAST_VARIANCE)).T / spread, np.float32)
    clusters = KMeans(min(_PROTOTYPES, len(np.unique(points, axis=0))), max_iter=15, random_state=0)
    return Familiarity(
        rows, mean, whitening, clusters.fit((points - mean) @ whitening.T).cluster_centers_, limit=1.0
    )
