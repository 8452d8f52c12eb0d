"""Every choice that goes into fitting. The defaults serve all data; benchmarks and audits vary them."""

from dataclasses import dataclass, field

from forage.features.survey import FeatureGroup
from forage.features.windows import SCALES, WINDOW, WindowGrid


@dataclass(frozen=True)
class Variation:
    """How far a training view may stray from the picture. Every view is also turned and flipped.

    The first six are natural logarithms of factors: `zoom` and `exposure` give limits, and the
    others a standard deviation.
    """

    zoom: tuple[float, float] = (0, 0)
    stretch: float = 0
    exposure: float = 0
    gamma: float = 0
    white_balance: float = 0
    saturation: float = 0
    blur_share: float = 0
    """The share of views that are blurred. As many are sharpened."""
    flower_density: float = 1.3
    species_density: float = 2.5
    """How densely each stage samples such views."""


GENTLE = Variation((-0.3, 0.25), 0.03, 0.45, 0.05, 0.015, 0.05, 0.08, flower_density=0.6, species_density=4)
"""Keeps the fine shades and the leaf sizes in which species differ."""
HARSH = Variation((-1, 0.1), 0.06, 0.45, 0.12, 0.07, 0.25, 0.15, flower_density=2.2, species_density=1.2)
"""Stands for other flights, in other light, and for plants smaller than the labelled ones."""


def _groups(*families: str) -> tuple[FeatureGroup, ...]:
    # Co-occurrence counts are too sparse in a cell, and too costly to sum at the wide scale.
    every_scale = [FeatureGroup(family, scale) for scale in SCALES for family in families]
    return (*every_scale, FeatureGroup("texture", WINDOW))


@dataclass(frozen=True)
class Recipe:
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
    variations: tuple[Variation, ...] = (GENTLE, HARSH)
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
