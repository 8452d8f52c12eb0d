"""The block pipeline, batches of pictures, and the species map."""

from forage.mapping.batch import IncompleteBatch, MapBatch
from forage.mapping.opening import MapLike, find_maps, open_map
from forage.mapping.run import map
from forage.mapping.species_map import Layer, SpeciesMap

__all__ = ["IncompleteBatch", "Layer", "MapBatch", "MapLike", "SpeciesMap", "find_maps", "map", "open_map"]
