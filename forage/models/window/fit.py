"""Fitting the palette, the textons and the stages, each on fresh crops and on top of the one before."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray
from sklearn.cluster import KMeans
from sklearn.tree import DecisionTreeClassifier

from forage.classes import GROUND
from forage.dataset.augment import GENTLE, HARSH, Augmentation, CopyPaste, Crop, CropSampler, in_two_lights
from forage.dataset.tiles import Tile, TrainingSet, sample_pixels, sample_spots
from forage.features.extract import SCALES, WINDOW, FeatureGroup, WindowGrid, extract_features
from forage.features.palette import Palette, make_planes, table_colours
from forage.features.pyramid import Pyramid
from forage.features.textons import Textons
from forage.models.window.fit_mlp import fit_network
from forage.models.window.fit_spots import SpotFitter
from forage.models.window.mlp import Stage
from forage.models.window.predictor import Novelty, Stages

_PALETTE_NETWORKS = 4
_COLOUR_BINS, _TEXTONS = 32, 32
_NOVELTY_FAMILIES = ("colour", "texture", "edges", "textons")
_PROTOTYPES, _NOVELTY_POINTS = 48, 4000
_LEAST_VARIANCE = 0.1
"""Added to each direction's, so that whitening doesn't magnify noise."""
_AMPLE_PX = 16_000_000
"""With fewer pixels than this there is less to learn, and fitting is shortened."""


def _groups(*families: str) -> tuple[FeatureGroup, ...]:
    # Co-occurrence counts are too sparse in a cell, and too costly to sum at the wide scale.
    every_scale = [FeatureGroup(family, scale) for scale in SCALES for family in families]
    return (*every_scale, FeatureGroup("texture", WINDOW))


@dataclass(frozen=True)
class Settings:
    """What can be varied in fitting a window model. The defaults serve all data.

    Attributes
    ----------
    augmentations
        Each makes an equal share of the crops.
    row_step
        Colour and co-occurrence are read from one in this many rows of pixels. Textons see them all.
    pasted_per_crop
        Plants copied into each crop, so that they can't be told by their soil or their neighbours.
    effort
        Scales the number of crops and of fitting steps.
    """

    grid: WindowGrid = field(default_factory=WindowGrid)
    flower_features: tuple[FeatureGroup, ...] = _groups("colour", "histogram", "bloom", "edges", "textons")
    species_features: tuple[FeatureGroup, ...] = _groups(
        "colour", "histogram", "bloom", "edges", "plant_textons"
    )
    augmentations: tuple[Augmentation, ...] = (GENTLE, HARSH)
    pasted_per_crop: int = 8
    row_step: int = 4
    flower_layers: tuple[int, ...] = (64, 32)
    species_layers: tuple[int, ...] = (64,)
    spot_units: int = 48
    effort: float = 1.0

    @classmethod
    def like(cls, stages: Stages) -> "Settings":
        """The defaults, with the features and layers of some fitted stages."""
        flower, species = stages.flower, stages.species or stages.flower
        return cls(
            grid=stages.grid,
            row_step=stages.row_step,
            flower_features=flower.groups,
            species_features=species.groups,
            flower_layers=flower.network.layers,
            species_layers=species.network.layers,
            spot_units=stages.spots.layers[0] if stages.spots else cls.spot_units,
        )


def fit_stages(
    tiles: Sequence[Tile],
    class_count: int,
    settings: Settings,
    rng: np.random.Generator,
    start: Stages | None = None,
) -> Stages:
    """Fit to tiles that hold both ground and flowers. Time and memory don't grow with their number.

    From a `start`, with settings `like` it, the palette and textons are kept and the classifiers go on.
    """
    fitter = _Fitter(tiles, class_count, settings, rng)
    palette = start.palette if start else fitter.palette()
    textons = start.textons if start else fitter.textons(palette)
    stages = fitter.stages(palette, textons, start)
    spot_fitter = SpotFitter(fitter.sampler, fitter.copy_paste, fitter.effort, rng)
    stages = replace(
        stages, spots=spot_fitter.spots(stages, settings.spot_units, start.spots if start else None)
    )
    return replace(stages, centres=spot_fitter.centres(stages, start.centres if start else None))


class _Fitter:
    def __init__(
        self, tiles: Sequence[Tile], class_count: int, settings: Settings, rng: np.random.Generator
    ) -> None:
        self.classes = range(class_count)
        self.settings = settings
        self.rng = rng
        self.sampler = CropSampler(tiles, class_count, rng)
        self.copy_paste = CopyPaste(tiles, class_count)
        ampleness = np.sqrt(sum(tile.valid.size for tile in tiles) / _AMPLE_PX)
        self.effort = settings.effort * np.clip(ampleness, 0.3, 1)

    def palette(self) -> Palette:
        samples = TrainingSet()
        for pair, _ in self._pairs(50):
            spots = sample_spots(pair[0].codes, self.classes, 6, self.rng)
            samples.add(
                np.stack([_colour_axes(crop.rgb[spots.rows, spots.columns]) for crop in pair], 1), spots
            )
        inputs, codes, weights = samples.tempered()
        is_flower = (codes != GROUND).astype(int)
        weights /= np.bincount(is_flower, weights)[is_flower]
        table = _colour_axes(table_colours().T)
        # Every later step sees colour through these odds, so a few networks are averaged to steady them.
        networks = [
            fit_network(inputs, is_flower, weights, self.rng, layers=(16,), steps=300, rate=0.015, decay=2e-4)
            for _ in range(max(1, round(_PALETTE_NETWORKS * self.effort)))
        ]
        odds = np.mean([network(table.T)[0] for network in networks], axis=0)
        # The bins are the leaves of a tree that sorts the classes by colour, so a rare bloom gets its own.
        either = inputs[np.arange(len(inputs)), np.arange(len(inputs)) % 2]
        tree = DecisionTreeClassifier(
            criterion="entropy", max_leaf_nodes=_COLOUR_BINS, min_samples_leaf=50, random_state=0
        ).fit(either, codes, weights)
        return Palette.from_logits(np.unique(tree.apply(table), return_inverse=True)[1], odds)

    def textons(self, palette: Palette) -> Textons:
        """They are the hidden layer of a network that tells all the classes apart from one spot."""
        samples = TrainingSet()
        for pair, _ in self._pairs(80):
            spots = sample_spots(pair[0].codes, self.classes, 10, self.rng)
            pyramids = (
                Pyramid.build(rgb := crop.planar, make_planes(rgb, crop.valid, palette)) for crop in pair
            )
            samples.add(
                np.stack([each.measures_at(spots.rows, spots.columns).T for each in pyramids], 1), spots
            )
        inputs, codes, weights = samples.tempered()
        network = fit_network(
            inputs,
            codes,
            weights,
            self.rng,
            class_count=len(self.classes),
            layers=(_TEXTONS,),
            steps=5000 * self.effort,
            rate=0.015,
        )
        responses = np.maximum(np.tensordot(inputs, network.weights[0].T, 1) + network.biases[0], 0)
        plant = fit_network(responses, codes != GROUND, weights, self.rng, layers=(), steps=400, rate=0.03)
        return Textons(network.weights[0], network.biases[0], plant.weights[0][0], float(plant.biases[0][0]))

    def stages(self, palette: Palette, textons: Textons, start: Stages | None) -> Stages:
        """A window takes the label of a random spot of its centre cell, so it learns that cell's cover."""
        settings = self.settings
        flowers, species = TrainingSet(), TrainingSet()
        for pair, augmentation in self._pairs(220):
            blocks = [
                extract_features(crop.planar, crop.valid, settings.grid, palette, textons, settings.row_step)
                for crop in pair
            ]
            wanted = [
                (flowers, settings.flower_features, self.classes, augmentation.flower_density),
                (species, settings.species_features, self.classes[1:], augmentation.species_density),
            ]
            for samples, groups, classes, density in wanted[: len(self.classes) - 1]:
                spots = sample_spots(pair[0].codes, classes, density, self.rng)
                cells = blocks[0].cells_at(spots.rows, spots.columns)
                samples.add(np.stack([block.matrix(groups, cells).T for block in blocks], 1), spots)
        novelty = start.novelty if start else self._novelty(palette, textons)
        return Stages(
            settings.grid,
            palette,
            textons,
            self._flower(flowers, start.flower if start else None),
            self._species(species, start.species if start else None),
            novelty,
            row_step=settings.row_step,
        )

    def _novelty(self, palette: Palette, textons: Textons) -> Novelty:
        """Prototypes of unaugmented tiles, in some of the flower stage's features. Its limit is set later."""
        settings, groups = self.settings, self.settings.flower_features
        compared = [each for each in groups if each.scale == WINDOW and each.family in _NOVELTY_FAMILIES]
        samples = TrainingSet()
        for tile in self.sampler.tiles:
            features = extract_features(*tile.pixels, settings.grid, palette, textons, settings.row_step)
            sample = sample_pixels(tile.codes, self.classes, 1, self.rng)
            samples.add(features.matrix(compared, features.cells_at(sample.rows, sample.columns)).T, sample)
        widths = [len(values) for values in features.features(groups)]
        rows = np.flatnonzero(np.repeat([group in compared for group in groups], widths))
        inputs, _, weights = samples.tempered()
        points = inputs[self.rng.choice(len(inputs), _NOVELTY_POINTS, p=weights / weights.sum())]

        # Whitened, features that usually go together count when they part.
        mean, spread = points.mean(axis=0), points.std(axis=0) + 1e-3
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov((points / spread).T)))
        whitening = np.ascontiguousarray((axes / np.sqrt(variances + _LEAST_VARIANCE)).T / spread, np.float32)
        whitened = (points - mean) @ whitening.T
        distinct = len(np.unique(whitened.round(1), axis=0))
        clusters = KMeans(min(_PROTOTYPES, distinct), max_iter=15, random_state=0).fit(whitened)
        return Novelty(rows, mean, whitening, clusters.cluster_centers_, limit=1.0)

    def _flower(self, samples: TrainingSet, start: Stage | None) -> Stage:
        settings = self.settings
        inputs, codes, weights = samples.tempered()
        network = fit_network(
            inputs,
            codes != GROUND,
            weights,
            self.rng,
            layers=settings.flower_layers,
            steps=4800 * self.effort,
            rate=0.0045,
            decay=6e-4,
            start=start.network if start else None,
        )
        return Stage(settings.flower_features, network)

    def _species(self, samples: TrainingSet, start: Stage | None) -> Stage | None:
        if len(self.classes) == 2:
            return None
        settings = self.settings
        inputs, codes, weights = samples.tempered()
        network = fit_network(
            inputs,
            codes - 1,
            weights,
            self.rng,
            class_count=len(self.classes) - 1,
            layers=settings.species_layers,
            steps=1600 * self.effort,
            rate=0.0045,
            decay=2e-4,
            start=start.network if start else None,
        )
        return Stage(settings.species_features, network)

    def _pairs(self, count: int) -> Iterator[tuple[tuple[Crop, Crop], Augmentation]]:
        augmentations = self.settings.augmentations
        side_px = max(640, 2 * self.settings.grid.wide_px)
        count = max(5, round(count * self.effort / len(augmentations)))
        for augmentation in augmentations:
            for crop in self.sampler.crops(count, side_px, augmentation):
                self.copy_paste.paste_into(crop, self.settings.pasted_per_crop, self.rng)
                yield in_two_lights(crop, augmentation, self.rng), augmentation


def _colour_axes(colours: NDArray[np.uint8]) -> NDArray[np.float32]:
    """From (n, 3) to chromaticities, brightness and band ratios, along which classes part more simply."""
    bands = colours.astype(np.float32) + 3
    total, logs = bands.sum(axis=1, keepdims=True), np.log(bands)
    return np.hstack([bands / total, np.log(total), logs - np.roll(logs, 1, axis=1)])
