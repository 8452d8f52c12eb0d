"""A scene in which nothing but a few small blooms tells the species apart."""

import numpy as np

from forage.synthetic.canvas import Canvas, Scene
from forage.synthetic.shrubs import Foliage, Kind, draw_scene, place_shrubs
from forage.synthetic.terrain import draw_ground

_FOLIAGE = Foliage((92, 118, 66), leaf_length_px=8, leaf_width_px=3.5)
_KINDS = (
    Kind(_FOLIAGE, "clarkia", (214, 112, 176), bloom_cover=0.1),
    Kind(_FOLIAGE),
    Kind(_FOLIAGE, "goldenrod", (228, 200, 62), bloom_cover=0.1),
    Kind(_FOLIAGE),
    Kind(_FOLIAGE, "yarrow", (228, 226, 212), bloom_cover=0.1),
)


def bloom_scene(seed: int = 0, size_px: int = 1000) -> Scene:
    """Generate three species that share one foliage, among the same shrubs not in bloom.

    Blooms are 3-8 px across and cover a tenth of a plant, which is 50-140 px across. The ground has green
    grass, straw and bloom-sized pale stones. There are about 45 shrubs to a megapixel.

    Parameters
    ----------
    seed
        Scenes of different seeds show different places of the same kind.
    size_px
        The side of the square scene. From 400 px up it has every species.

    Returns
    -------
    Scene
        ``rgb`` (3, size, size), ``truth`` (size, size) and ``classes``. Shrubs not in bloom are ground.
    """
    canvas = Canvas(np.random.default_rng(seed), size_px, size_px)
    draw_ground(canvas)
    places = canvas.rng.uniform(0, size_px, (12 + size_px**2 // 12_000, 2))
    return draw_scene(canvas, place_shrubs(canvas.rng, _KINDS, places, radii_px=(25, 70)))
