"""The block pipeline, batches of pictures, and the species map."""

from forage.mapping.species_map import Layer, MapLike, SpeciesMap, find_maps, open_map

__all__ = ["Layer", "MapLike", "SpeciesMap", "find_maps", "open_map"]
