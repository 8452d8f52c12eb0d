"""Fitting the palette, the textons and the two stages, each on fresh views and on top of the one before."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.cluster import KMeans
from sklearn.tree import DecisionTreeClassifier

from forage.classes import GROUND
from forage.features.palette import Palette, table_colours
from forage.features.planes import make_planes
from forage.features.shape import SPOT_PX, Pyramid
from forage.features.survey import FeatureGroup, survey_block
from forage.features.textons import Textons
from forage.features.windows import WINDOW
from forage.model.familiarity import Familiarity
from forage.model.network import Network, Stage
from forage.model.stages import Stages
from forage.training.collage import with_collages
from forage.training.networks import fit_network
from forage.training.pasting import Nursery
from forage.training.recipe import Recipe, Variation
from forage.training.samples import Places, draw_places, tempered
from forage.training.tiles import Tile
from forage.training.views import View, Viewer, relit

_AMPLE_PX = 16_000_000
"""With fewer pixels than this there is less to learn, and fitting is shortened."""
_PROTOTYPES = 48
_FAMILIARITY_FAMILIES = ("colour", "texture", "edges", "textons")


class _Samples(NamedTuple):
    inputs: NDArray[np.float32]
    codes: NDArray[np.uint8]
    weights: NDArray[np.float64]


def fit_stages(tiles: Sequence[Tile], class_count: int, recipe: Recipe, rng: np.random.Generator) -> Stages:
    """Fit to tiles that hold both ground and flowers. Time and memory don't grow with their number."""
    fitter = _Fitter(with_collages(tiles, class_count, rng), class_count, recipe, rng)
    palette = fitter.palette()
    textons = fitter.textons(palette)
    flower, familiarity = fitter.flower(palette, textons)
    species = fitter.species(palette, textons) if class_count > 2 else None
    return Stages(recipe.grid, palette, textons, flower, species, familiarity)


class _Fitter:
    def __init__(
        self, tiles: Sequence[Tile], class_count: int, recipe: Recipe, rng: np.random.Generator
    ) -> None:
        self.tiles, self.class_count, self.recipe, self.rng = tiles, class_count, recipe, rng
        self.viewer = Viewer(tiles, class_count, max(640, 2 * recipe.grid.wide_px), rng)
        self.effort = recipe.effort * np.clip(
            np.sqrt(sum(tile.valid.size for tile in tiles) / _AMPLE_PX), 0.3, 1
        )

    def palette(self) -> Palette:
        def colours(view: View, places: Places) -> NDArray[np.float32]:
            return _colour_axes(view.rgb[_centre(places.rows), _centre(places.columns)])

        inputs, codes, weights = self._sample(self._mixed_views(40), colours, density=6)
        is_flower = codes != GROUND
        weights /= np.bincount(is_flower, weights)[is_flower.astype(int)]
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
        def measures(view: View, places: Places) -> NDArray[np.float32]:
            pyramid = Pyramid.build(rgb := view.planar, make_planes(rgb, view.valid, palette))
            return pyramid.measures(0, len(pyramid.has_data))[:, places.rows, places.columns].T

        inputs, codes, weights = self._sample(self._mixed_views(80), measures, density=12)
        layers, draws = (self.recipe.textons,), 800_000 * self.effort
        network = fit_network(
            inputs, codes != GROUND, weights, self.rng, layers=layers, draws=draws, rate=0.01
        )
        return Textons(
            network.weights[0], network.biases[0], network.weights[1][0], float(network.biases[1][0])
        )

    def flower(self, palette: Palette, textons: Textons) -> tuple[Stage, Familiarity]:
        recipe, groups = self.recipe, self.recipe.flower_features
        views = self._views(160, recipe.flower_variation)
        inputs, codes, weights = self._sample(views, self._windows(groups, palette, textons), density=2.2)
        network = fit_network(
            inputs, codes != GROUND, weights, self.rng,
            layers=recipe.flower_layers, draws=350_000 * self.effort, rate=0.003, decay=recipe.flower_decay,
        )  # fmt: skip
        typical = inputs[self.rng.choice(len(inputs), 6000, p=weights / weights.sum())]
        return Stage(groups, network), self._familiarity(typical, palette, textons)

    def species(self, palette: Palette, textons: Textons) -> Stage:
        recipe, groups = self.recipe, self.recipe.species_features
        views = self._views(140, recipe.species_variation, Nursery(self.tiles, self.class_count))
        inputs, codes, weights = self._sample(
            views, self._windows(groups, palette, textons), 4, first_class=1
        )
        network = fit_network(
            inputs, codes - 1, weights, self.rng, class_count=self.class_count - 1,
            layers=recipe.species_layers, draws=250_000 * self.effort, rate=0.003, decay=recipe.species_decay,
        )  # fmt: skip
        return Stage(groups, _one_logit_each(network))

    def _familiarity(self, inputs: NDArray[np.float32], palette: Palette, textons: Textons) -> Familiarity:
        """The limit is set later, from held-out ground."""
        groups = self.recipe.flower_features
        blank = survey_block(
            np.zeros((3, 1, 1), np.uint8), np.ones((1, 1), np.bool_), self.recipe.grid, palette, textons
        )
        compared = [group.scale == WINDOW and group.family in _FAMILIARITY_FAMILIES for group in groups]
        widths = [len(blank.features(group)) for group in groups]
        rows = np.flatnonzero(np.repeat(compared if any(compared) else [True] * len(groups), widths))
        points = inputs[:, rows]
        mean, spread = points.mean(axis=0), points.std(axis=0) + np.float32(1e-3)
        count = min(_PROTOTYPES, len(np.unique(points, axis=0)))
        prototypes = KMeans(count, max_iter=15, random_state=0).fit((points - mean) / spread).cluster_centers_
        return Familiarity(rows, mean, spread, prototypes, limit=1.0)

    def _views(self, count: int, variation: Variation, nursery: Nursery | None = None) -> Iterator[View]:
        for view in self.viewer.views(
            max(12, round(count * self.effort)), variation, first_class=bool(nursery)
        ):
            if nursery:
                nursery.plant(view, self.recipe.pasted_per_view, self.rng)
            yield relit(view, variation, self.rng)

    def _mixed_views(self, count: int) -> Iterator[View]:
        """For what both stages share."""
        yield from self._views(count // 2, self.recipe.flower_variation)
        yield from self._views(count // 2, self.recipe.species_variation)

    def _windows(
        self, groups: Sequence[FeatureGroup], palette: Palette, textons: Textons
    ) -> Callable[[View, Places], NDArray[np.float32]]:
        """A window is labelled by a random spot of its centre cell, so its logit estimates that cell's cover."""
        grid = self.recipe.grid

        def inputs(view: View, places: Places) -> NDArray[np.float32]:
            survey = survey_block(view.planar, view.valid, grid, palette, textons)
            cells = _centre(places.rows) // grid.stride_px, _centre(places.columns) // grid.stride_px
            return survey.inputs(groups, np.ravel_multi_index(cells, survey.pixel_counts.shape)).T

        return inputs

    def _sample(
        self,
        views: Iterable[View],
        describe: Callable[[View, Places], NDArray],
        density: float,
        first_class: int = 0,
    ) -> _Samples:
        found = []
        for view in views:
            spots = view.codes[_centre(0) :: SPOT_PX, _centre(0) :: SPOT_PX]
            if spots.size and len(
                (places := draw_places(spots, range(first_class, self.class_count), density, self.rng)).codes
            ):
                found.append((np.ascontiguousarray(describe(view, places)), places.codes, places.weights))
        inputs, codes, weights = map(np.concatenate, zip(*found, strict=True))
        return _Samples(inputs, codes, tempered(codes, weights))


def _centre(spots: NDArray[np.intp] | int) -> NDArray[np.intp] | int:
    return spots * SPOT_PX + SPOT_PX // 2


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
