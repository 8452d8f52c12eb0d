"""Predictors that need no training, and whose answers vary from place to place."""

import numpy as np

from forage.features.extract import SCALES, FeatureGroup, WindowGrid, extract_features
from forage.features.families import FAMILIES
from forage.features.palette import Palette
from forage.features.pyramid import MEASURES
from forage.features.textons import Textons
from forage.models.deep.predictor import DeepPredictor, Graph
from forage.models.window.mlp import MLP, Stage
from forage.models.window.predictor import Novelty, Stages, WindowPredictor
from forage.models.window.refine import Refinement

GROUPS = tuple(FeatureGroup(family, scale) for family in FAMILIES for scale in SCALES)


def random_predictor(stride_px=20):
    rng, grid, palette = np.random.default_rng(0), WindowGrid(5 * stride_px, stride_px), Palette.fixed()

    def noise(*shape):
        return rng.normal(size=shape).astype(np.float32)

    textons = Textons(noise(4, MEASURES) / 300, noise(4), noise(4), 0.0)
    blank = extract_features(np.zeros((3, 1, 1), np.uint8), np.ones((1, 1), bool), grid, palette, textons)
    width = len(blank.matrix(GROUPS))
    flower, species = (Stage(GROUPS, MLP((noise(count, width) / 20,), (noise(count),))) for count in (1, 2))
    familiarity = Novelty(np.arange(3), noise(3), noise(3, 3), noise(2, 3), 1.0)
    look = Refinement((0.3,) * 5, 0.5, 0.0, (1.0, 0.5), (0.0, 0.0), (0.0, 0.0), (0.0, 0.2))
    return WindowPredictor(Stages(grid, palette, textons, flower, species, familiarity), look)


def colour_graph(species_count=2, blur_px=9, flower=(1, -2, 1)):
    """A network whose flower logit mixes the colours around a pixel: by default, against green.

    The first species is the red one, and any other the blue.
    """
    from onnx import numpy_helper, parser

    mixes = np.array([flower, [1, 0, -1], *[[-1, 0, 1]] * (species_count - 1)], np.float32) / 20
    weights = mixes[..., None, None] * np.full((blur_px, blur_px), blur_px**-2, np.float32)
    model = parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 18]>
        colours (uint8[1, 3, height, width] rgb) => (float[1, {1 + species_count}, height, width] logits) {{
            values = Cast <to = 1> (rgb)
            logits = Conv <auto_pad = "SAME_UPPER"> (values, weights)
        }}""")
    model.graph.initializer.append(numpy_helper.from_array(weights, "weights"))
    return Graph(model.SerializeToString(), species_count)


def handmade_deep_predictor(windows=None, gate_threshold=0.0):
    """`colour_graph` behind a gate: random windows unless given, and wide open unless told."""
    windows = windows or random_predictor()
    return DeepPredictor(windows, gate_threshold, colour_graph(windows.class_count - 1), 960)
