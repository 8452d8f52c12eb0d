"""Streamed passes over one map: what lies inside shapes, and where the map has imagery at all."""

import numpy as np
import shapely
from numpy.typing import NDArray

from forage.classes import NO_DATA
from forage.ecology.coverage import Edges, count_inside, coverage
from forage.ecology.outlines import trace
from forage.ecology.placing import Shapes
from forage.ecology.runs import Runs
from forage.imagery import count_classes
from forage.mapping import SpeciesMap
from forage.progress import progress

BLOCK_PX = 1024
BAND_ROWS = 512


def tally(
    species_map: SpeciesMap,
    shapes: Shapes,
    decays: NDArray[np.float64] | None = None,
    left_out: shapely.Geometry | None = None,
) -> NDArray[np.float64]:
    """(shapes, classes) pixels inside each shape and outside `left_out`, all in pixel coordinates.

    `decays` are those of `count_inside`.
    """
    classes = len(species_map.classes)
    decays = np.zeros((len(shapes), 2, 3)) if decays is None else decays
    pixels = np.zeros((len(shapes), classes))
    tree = shapely.STRtree(shapes)
    # Of a study's zones, few may lie on this map.
    near = np.sort(tree.query(shapely.box(0, 0, species_map.grid.width, species_map.grid.height)))
    edges, left_out_edges = Edges.of(shapes[near]), Edges.of([left_out or shapely.Polygon()])
    everything = np.ones((BLOCK_PX, BLOCK_PX))
    shapely.prepare([left_out, *shapes[near]])
    for window in species_map.grid.windows(BLOCK_PX):
        (top, bottom), (left, right) = window.toranges()
        block = shapely.box(left, top, right, bottom)
        touching = tree.query(block)
        touching = touching[shapely.intersects(shapes[touching], block)]
        if not touching.size or shapely.covers(left_out, block):
            continue
        codes, counted = species_map.read(window), everything
        if shapely.intersects(left_out, block):
            counted = 1 - coverage(left_out_edges, window)
        else:
            # However many large rings lie over a block, it is counted once for them all.
            whole = shapely.covers(shapes[touching], block) & ~decays[touching].any(axis=(1, 2))
            if whole.any():
                pixels[touching[whole]] += count_classes(codes, classes)
            touching = touching[~whole]
        its_edges = edges[np.searchsorted(near, touching)]
        pixels[touching] += count_inside(codes, counted, window, its_edges, decays[touching], classes)
    return pixels


def imaged_ground(species_map: SpeciesMap) -> shapely.Geometry:
    """The outline, in pixel coordinates, of everything in a map that isn't no data."""
    grid, bands = species_map.grid, []
    with progress(f"Outlining {species_map.name}", grid.height) as advance:
        for band in grid.windows((BAND_ROWS, grid.width)):
            bands.append(Runs.find((species_map.read(band) != NO_DATA).view(np.uint8), band.row_off))
            advance(band.height)
    runs = Runs.concatenate(bands)
    return trace(runs, np.zeros(len(runs), np.int32))[0] if len(runs) else shapely.MultiPolygon()
