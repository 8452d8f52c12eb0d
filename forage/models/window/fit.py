"""Fitting the palette, the textons and the two stages, each on fresh crops and on top of the one before."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from sklearn.cluster import KMeans
from sklearn.neural_network import MLPClassifier
from sklearn.tree import DecisionTreeClassifier

from forage.classes import GROUND
from forage.dataset.augment import (
    GENTLE,
    HARSH,
    Augmentation,
    CopyPaste,
    Crop,
    CropSampler,
    jitter_colours,
    with_collages,
)
from forage.dataset.tiles import Tile, TrainingSet, sample_pixels, sample_spots
from forage.features.extract import SCALES, WINDOW, BlockFeatures, FeatureGroup, WindowGrid, extract_features
from forage.features.palette import Palette, make_planes, table_colours
from forage.features.pyramid import Pyramid
from forage.features.textons import Textons
from forage.models.window.mlp import MLP, Stage
from forage.models.window.predictor import Novelty, Stages

_ROUND = 8192
_BATCH = 512
_LEAST_SPREAD = 1e-3


def fit_network(
    inputs: NDArray[np.float32],
    targets: NDArray,
    weights: NDArray[np.float64],
    rng: np.random.Generator,
    *,
    layers: tuple[int, ...],
    draws: float,
    rate: float,
    decay: float = 1e-3,
    class_count: int = 2,
) -> MLP:
    """Fit to `draws` samples of (samples, features), drawn by weight. Two classes give a single logit.

    The weights of the second half of the run are averaged, which settles them as a falling rate would.
    The standardisation of the inputs is folded into the first layer.
    """
    chances = weights / weights.sum()
    rounds = rng.choice(len(inputs), (max(6, round(draws / _ROUND)), _ROUND), p=chances)
    mean, spread = inputs[rounds[0]].mean(axis=0), inputs[rounds[0]].std(axis=0) + np.float32(_LEAST_SPREAD)
    classifier = MLPClassifier(
        layers,
        alpha=decay,
        batch_size=_BATCH,
        learning_rate_init=rate,
        shuffle=False,
        random_state=rng.integers(2**31),
    )
    snapshots = []
    for drawn in rounds:
        batch = inputs.take(drawn, axis=0)
        batch -= mean
        batch /= spread
        classifier.partial_fit(batch, targets[drawn].astype(int), classes=np.arange(class_count))
        snapshots.append([array.copy() for array in (*classifier.coefs_, *classifier.intercepts_)])
    averages = [np.mean(history, axis=0) for history in zip(*snapshots[len(rounds) // 2 :], strict=True)]
    matrices, biases = (
        [matrix.T.copy() for matrix in averages[: len(layers) + 1]],
        averages[len(layers) + 1 :],
    )
    matrices[0] /= spread
    biases[0] -= matrices[0] @ mean
    return MLP(tuple(matrices), tuple(biases))


_FAMILIES = ("colour", "texture", "edges", "textons")
_PROTOTYPES = 48
_POINTS = 4000
_LEAST_VARIANCE = 0.1
"""Added to each direction's, so that whitening doesn't magnify noise."""


def fit_novelty(
    tiles: Sequence[Tile],
    survey_of: Callable[[Tile], BlockFeatures],
    groups: Sequence[FeatureGroup],
    classes: range,
    rng: np.random.Generator,
) -> Novelty:
    """Prototypes in some of the flower stage's `groups`. The limit is set later, from held-out ground."""
    compared = [group for group in groups if group.scale == WINDOW and group.family in _FAMILIES] or groups
    samples = TrainingSet()
    for tile in tiles:
        survey, places = survey_of(tile), sample_pixels(tile.codes, classes, 1, rng)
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
    return Novelty(
        rows, mean, whitening, clusters.fit((points - mean) @ whitening.T).cluster_centers_, limit=1.0
    )


def _groups(*families: str) -> tuple[FeatureGroup, ...]:
    # Co-occurrence counts are too sparse in a cell, and too costly to sum at the wide scale.
    every_scale = [FeatureGroup(family, scale) for scale in SCALES for family in families]
    return (*every_scale, FeatureGroup("texture", WINDOW))


@dataclass(frozen=True)
class Settings:
    """How to fit a window model.

    Attributes
    ----------
    variations
        Each makes an equal share of the views.
    pasted_per_view
        Plants copied into each view, so that they can't be told by their soil or their neighbours.
    second_look, pixel_edges, tuned_thresholds
        Parts of the last step that can be left out, to measure what each is worth.
    effort
        Scales the number of views and of fitting steps.
    """

    grid: WindowGrid = field(default_factory=WindowGrid)
    flower_features: tuple[FeatureGroup, ...] = _groups("colour", "histogram", "bloom", "edges", "textons")
    species_features: tuple[FeatureGroup, ...] = _groups(
        "colour", "histogram", "bloom", "edges", "plant_textons"
    )
    variations: tuple[Augmentation, ...] = (GENTLE, HARSH)
    pasted_per_view: int = 8
    colour_bins: int = 32
    textons: int = 32
    flower_layers: tuple[int, ...] = (64, 32)
    species_layers: tuple[int, ...] = (64,)
    flower_decay: float = 0.1
    species_decay: float = 0.1
    second_look: bool = True
    pixel_edges: bool = True
    tuned_thresholds: bool = True
    effort: float = 1.0


_AMPLE_PX = 16_000_000
"""With fewer pixels than this there is less to learn, and fitting is shortened."""


def fit_stages(tiles: Sequence[Tile], class_count: int, recipe: Settings, rng: np.random.Generator) -> Stages:
    """Fit to tiles that hold both ground and flowers. Time and memory don't grow with their number."""
    fitter = _Fitter(with_collages(tiles, class_count, rng), class_count, recipe, rng)
    palette = fitter.palette()
    return fitter.stages(palette, fitter.textons(palette))


class _Fitter:
    def __init__(
        self, tiles: Sequence[Tile], class_count: int, recipe: Settings, rng: np.random.Generator
    ) -> None:
        self.classes, self.recipe, self.rng = range(class_count), recipe, rng
        self.viewer = CropSampler(tiles, class_count, rng)
        self.nursery = CopyPaste(tiles, class_count)
        ampleness = np.sqrt(sum(tile.valid.size for tile in tiles) / _AMPLE_PX)
        self.effort = recipe.effort * np.clip(ampleness, 0.3, 1)

    def palette(self) -> Palette:
        samples = TrainingSet()
        for view, _ in self._views(40):
            spots = sample_spots(view.codes, self.classes, 6, self.rng)
            samples.add(_colour_axes(view.rgb[spots.rows, spots.columns]), spots)
        inputs, codes, weights = samples.tempered()
        is_flower = (codes != GROUND).astype(int)
        weights /= np.bincount(is_flower, weights)[is_flower]
        table = _colour_axes(table_colours().T)
        odds = fit_network(
            inputs, is_flower, weights, self.rng, layers=(16,), draws=150_000, rate=0.01, decay=0.1
        )
        # The bins are the leaves of a tree that sorts the classes by colour, so a rare bloom gets its own.
        tree = DecisionTreeClassifier(
            criterion="entropy", max_leaf_nodes=self.recipe.colour_bins, min_samples_leaf=50, random_state=0
        ).fit(inputs, codes, weights)
        return Palette.from_logits(np.unique(tree.apply(table), return_inverse=True)[1], odds(table.T)[0])

    def textons(self, palette: Palette) -> Textons:
        """They are the hidden layer of a network that tells all the classes apart from one spot."""
        samples = TrainingSet()
        for view, _ in self._views(80):
            spots = sample_spots(view.codes, self.classes, 12, self.rng)
            pyramid = Pyramid.build(rgb := view.planar, make_planes(rgb, view.valid, palette))
            samples.add(pyramid.measures_at(spots.rows, spots.columns).T, spots)
        inputs, codes, weights = samples.tempered()
        network = fit_network(
            inputs, codes, weights, self.rng, class_count=len(self.classes),
            layers=(self.recipe.textons,), draws=800_000 * self.effort, rate=0.01,
        )  # fmt: skip
        responses = np.maximum(inputs @ network.weights[0].T + network.biases[0], 0)
        plant = fit_network(
            responses, codes != GROUND, weights, self.rng, layers=(), draws=200_000, rate=0.02
        )
        return Textons(network.weights[0], network.biases[0], plant.weights[0][0], float(plant.biases[0][0]))

    def stages(self, palette: Palette, textons: Textons) -> Stages:
        """A window takes the label of a random spot of its centre cell, so it learns that cell's cover."""
        recipe, flowers, species = self.recipe, TrainingSet(), TrainingSet()
        for view, variation in self._views(280):
            survey = extract_features(view.planar, view.valid, recipe.grid, palette, textons)
            wanted = [
                (flowers, recipe.flower_features, self.classes, variation.flower_density),
                (species, recipe.species_features, self.classes[1:], variation.species_density),
            ]
            for samples, groups, classes, density in wanted[: len(self.classes) - 1]:
                spots = sample_spots(view.codes, classes, density, self.rng)
                samples.add(survey.inputs(groups, survey.cells_at(spots.rows, spots.columns)).T, spots)
        familiarity = fit_novelty(
            self.viewer.tiles, lambda tile: extract_features(*tile.pixels, recipe.grid, palette, textons),
            recipe.flower_features, self.classes, self.rng,
        )  # fmt: skip
        return Stages(
            recipe.grid, palette, textons, self._flower(flowers), self._species(species), familiarity
        )

    def _flower(self, samples: TrainingSet) -> Stage:
        recipe, (inputs, codes, weights) = self.recipe, samples.tempered()
        network = fit_network(
            inputs, codes != GROUND, weights, self.rng,
            layers=recipe.flower_layers, draws=1_250_000 * self.effort, rate=0.003, decay=recipe.flower_decay,
        )  # fmt: skip
        return Stage(recipe.flower_features, network)

    def _species(self, samples: TrainingSet) -> Stage | None:
        if len(self.classes) == 2:
            return None
        recipe, (inputs, codes, weights) = self.recipe, samples.tempered()
        network = fit_network(
            inputs, codes - 1, weights, self.rng, class_count=len(self.classes) - 1,
            layers=recipe.species_layers, draws=300_000 * self.effort, rate=0.003, decay=recipe.species_decay,
        )  # fmt: skip
        return Stage(recipe.species_features, _one_logit_each(network))

    def _views(self, count: int) -> Iterator[tuple[Crop, Augmentation]]:
        variations, side_px = self.recipe.variations, max(640, 2 * self.recipe.grid.wide_px)
        count = max(8, round(count * self.effort / len(variations)))
        for variation in variations:
            for view in self.viewer.views(count, side_px, variation):
                self.nursery.plant(view, self.recipe.pasted_per_view, self.rng)
                yield jitter_colours(view, variation, self.rng), variation


def _colour_axes(colours: NDArray[np.uint8]) -> NDArray[np.float32]:
    """From (n, 3) to chromaticities, brightness and band ratios, along which classes part more simply."""
    bands = colours.astype(np.float32) + 3
    total, logs = bands.sum(axis=1, keepdims=True), np.log(bands)
    return np.hstack([bands / total, np.log(total), logs - np.roll(logs, 1, axis=1)])


def _one_logit_each(network: MLP) -> MLP:
    """scikit-learn gives two classes a single logit, that of the second."""
    if len(network.biases[-1]) > 1:
        return network
    weights, bias = network.weights[-1], network.biases[-1]
    return MLP(
        (*network.weights[:-1], np.vstack([0 * weights, weights])),
        (*network.biases[:-1], np.r_[0 * bias, bias]),
    )
