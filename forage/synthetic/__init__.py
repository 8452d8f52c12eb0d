"""Generated scenes with exact labels, for the demo and for tests. Scores on them are not accuracy."""

from forage.synthetic.blooms import bloom_scene
from forage.synthetic.canvas import Scene

__all__ = ["Scene", "bloom_scene"]
