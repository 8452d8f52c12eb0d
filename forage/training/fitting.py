"""Fitting the palette, the textons and the two stages, each on fresh views and on top of the one before."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from sklearn.tree import DecisionTreeClassifier

from forage.classes import GROUND
from forage.features.palette import Palette, table_colours
from forage.features.planes import make_planes
from forage.features.shape import Pyramid
from forage.features.survey import survey_block
from forage.features.textons import Textons
from forage.model.network import Network, Stage
from forage.model.stages import Stages
from forage.training.collage import with_collages
from forage.training.networks import fit_network
from forage.training.pasting import Nursery
from forage.training.prototypes import fit_familiarity
from forage.training.recipe import Recipe, Variation
from forage.training.samples import Samples, draw_spots
from forage.training.tiles import Tile
from forage.training.views import View, Viewer, relit

_AMPLE_PX = 16_000_000
"""With fewer pixels than this there is less to learn, and fitting is shortened."""


def fit_stages(tiles: Sequence[Tile], class_count: int, recipe: Recipe, rng: np.random.Generator) -> Stages:
    """Fit to tiles that hold both ground and flowers. Time and memory don't grow with their number."""
    fitter = _Fitter(with_collages(tiles, class_count, rng), class_count, recipe, rng)
    palette = fitter.palette()
    return fitter.stages(palette, fitter.textons(palette))


class _Fitter:
    def __init__(
        self, tiles: Sequence[Tile], class_count: int, recipe: Recipe, rng: np.random.Generator
    ) -> None:
        self.classes, self.recipe, self.rng = range(class_count), recipe, rng
        self.viewer = Viewer(tiles, class_count, rng)
        self.nursery = Nursery(tiles, class_count)
        ampleness = np.sqrt(sum(tile.valid.size for tile in tiles) / _AMPLE_PX)
        self.effort = recipe.effort * np.clip(ampleness, 0.3, 1)

    def palette(self) -> Palette:
        samples = Samples()
        for view, _ in self._views(40):
            spots = draw_spots(view.codes, self.classes, 6, self.rng)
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
        samples = Samples()
        for view, _ in self._views(80):
            spots = draw_spots(view.codes, self.classes, 12, self.rng)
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
        recipe, flowers, species = self.recipe, Samples(), Samples()
        for view, variation in self._views(280):
            survey = survey_block(view.planar, view.valid, recipe.grid, palette, textons)
            wanted = [
                (flowers, recipe.flower_features, self.classes, variation.flower_density),
                (species, recipe.species_features, self.classes[1:], variation.species_density),
            ]
            for samples, groups, classes, density in wanted[: len(self.classes) - 1]:
                spots = draw_spots(view.codes, classes, density, self.rng)
                samples.add(survey.inputs(groups, survey.cells_at(spots.rows, spots.columns)).T, spots)
        familiarity = fit_familiarity(
            self.viewer.tiles, lambda tile: survey_block(*tile.pixels, recipe.grid, palette, textons),
            recipe.flower_features, self.classes, self.rng,
        )  # fmt: skip
        return Stages(
            recipe.grid, palette, textons, self._flower(flowers), self._species(species), familiarity
        )

    def _flower(self, samples: Samples) -> Stage:
        recipe, (inputs, codes, weights) = self.recipe, samples.tempered()
        network = fit_network(
            inputs, codes != GROUND, weights, self.rng,
            layers=recipe.flower_layers, draws=1_250_000 * self.effort, rate=0.003, decay=recipe.flower_decay,
        )  # fmt: skip
        return Stage(recipe.flower_features, network)

    def _species(self, samples: Samples) -> Stage | None:
        if len(self.classes) == 2:
            return None
        recipe, (inputs, codes, weights) = self.recipe, samples.tempered()
        network = fit_network(
            inputs, codes - 1, weights, self.rng, class_count=len(self.classes) - 1,
            layers=recipe.species_layers, draws=300_000 * self.effort, rate=0.003, decay=recipe.species_decay,
        )  # fmt: skip
        return Stage(recipe.species_features, _one_logit_each(network))

    def _views(self, count: int) -> Iterator[tuple[View, Variation]]:
        variations, side_px = self.recipe.variations, max(640, 2 * self.recipe.grid.wide_px)
        count = max(8, round(count * self.effort / len(variations)))
        for variation in variations:
            for view in self.viewer.views(count, side_px, variation):
                self.nursery.plant(view, self.recipe.pasted_per_view, self.rng)
                yield relit(view, variation, self.rng), variation


def _colour_axes(colours: NDArray[np.uint8]) -> NDArray[np.float32]:
    """From (n, 3) to chromaticities, brightness and band ratios, along which classes part more simply."""
    bands = colours.astype(np.float32) + 3
    total, logs = bands.sum(axis=1, keepdims=True), np.log(bands)
    return np.hstack([bands / total, np.log(total), logs - np.roll(logs, 1, axis=1)])


def _one_logit_each(network: Network) -> Network:
    """scikit-learn gives two classes a single logit, that of the second."""
    if len(network.biases[-1]) > 1:
        return network
    weights, bias = network.weights[-1], network.biases[-1]
    return Network(
        (*network.weights[:-1], np.vstack([0 * weights, weights])),
        (*network.biases[:-1], np.r_[0 * bias, bias]),
    )
