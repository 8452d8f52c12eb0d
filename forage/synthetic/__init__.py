"""Generated scenes with exact labels, for the demo and for tests. Scores on them are not accuracy."""

from forage.synthetic.blooms import bloom_scene
from forage.synthetic.canvas import Scene
from forage.synthetic.meadow import Meadow, write_meadow

__all__ = ["Meadow", "Scene", "bloom_scene", "write_meadow"]
