"""How often each kind of interval holds the truth, and how wide it is, on real maps with their real errors.

usage: intervals.py SET MAPS LATER_MAPS

MAPS and LATER_MAPS hold one model's maps of a real set's val/ pictures, as they are and in another light
(relight.py). If they have .blooms.gpkg files, counts are simulated; otherwise areas, against truth/.

The pictures are laid side by side as one flight. Alternate pictures form two groups of zones, and two hives
have overlapping ranges. A third date is the later one with half of the flowers gone. Checks are drawn,
weighted and turned into intervals by forage's own functions, and answered from the labels.
"""

import argparse
import json
import math
from collections import defaultdict
from dataclasses import astuple, dataclass
from pathlib import Path

import geopandas as gpd
import numpy as np
import shapely
from measuring import SHARED, table
from PIL import Image
from scipy.stats import t as student

import forage
from forage.estimation import points, squares
from forage.estimation.design import Domain
from forage.estimation.estimator import CountedSquares, Interval, StratifiedCounts, effective_counts
from forage.geo.grid import Grid
from forage.models.base import Blooms

REPEATS = 1000
PIXEL_STEP = 3
COPIES = 9
"""Of the counted pictures, so that the sample is a small share of the squares, as on a real mosaic."""
RARE_SHARE = 0.04
KINDS = ("flight", "group", "group", "hive", "hive")
COLUMNS = ("species", "truth", "interval", "holds (%)", "median width (% of truth)", "remark")


class Layout:
    """Pictures of one size in rows, with the flight, two groups and two hives as shapes on them."""

    def __init__(self, count, width, height):
        across = math.ceil(math.sqrt(count))
        rows, columns = np.divmod(np.arange(count), across)
        self.corners = np.column_stack([columns * width, rows * height])
        boxes = shapely.box(*self.corners.T, *(self.corners + np.array([width, height])).T)
        self.grid = Grid(across * width, (rows[-1] + 1) * height)
        self.reach = 0.3 * self.grid.width
        self.hives = np.array([[0.35, 0.35], [0.65, 0.5]]) * (self.grid.width, self.grid.height)
        groups = [shapely.union_all(boxes[first::2]) for first in (0, 1)]
        self.shapes = [
            shapely.union_all(boxes),
            *groups,
            *shapely.buffer(shapely.points(self.hives), self.reach),
        ]
        shapely.prepare(self.shapes)

    def figures(self, places):
        """For each reported figure: its kind, its shape, and the weight for distance at `places`."""
        plain = [(kind, shape, np.ones(len(places))) for kind, shape in zip(KINDS, self.shapes, strict=True)]
        return [*plain, ("hive, by distance", self.shapes[3], self.decay(places))]

    def decay(self, places):
        return np.exp(-np.linalg.norm(places - self.hives[0], axis=1) / (self.reach / 2))


@dataclass
class Simulated:
    """One figure of one date: its true value, and its interval in each sample."""

    kind: str
    truth: float
    interval: Interval


def read_pixels(name, folder):
    """The layout, the maps' classes, and every few pixels' place, stratum and true class."""
    maps = [forage.open_map(path) for path in sorted(folder.glob("*.species.tif"))]
    grid, classes = maps[0].grid, maps[0].classes
    layout = Layout(len(maps), grid.width, grid.height)
    codes = np.array(
        [classes.index(each) for each in (SHARED / "data" / name / "classes.txt").read_text().split()]
    )
    some = np.s_[::PIXEL_STEP, ::PIXEL_STEP]
    within = np.column_stack([axis[some].ravel() for axis in np.indices(grid.shape)[::-1]]) + 0.5
    places = np.concatenate([corner + within for corner in layout.corners])
    strata = np.concatenate([points.Strata(each, classes).read(grid.whole)[some].ravel() for each in maps])
    labels = (np.array(Image.open(SHARED / "data" / name / "truth" / f"{each.name}.png")) for each in maps)
    truths = np.concatenate([codes[each[some].ravel()] for each in labels])
    kept = strata <= len(classes)
    return layout, classes, places[kept], strata[kept].astype(int), truths[kept]


def halved_pixels(strata, truths, rng):
    """Half of the pixels become like those without flowers, false alarms and all."""
    source = np.arange(len(truths))
    gone = rng.random(len(truths)) < 0.5
    source[gone] = rng.choice(np.flatnonzero(truths == 0), gone.sum())
    return strata[source], truths[source]


def simulate_points(layout, classes, places, strata, truths, domains, total, rng):
    """By species, the figures that a sample of `total` points gives if spread over the first `domains`."""
    shape = len(classes) + 1, len(classes)
    held = np.array([shapely.intersects_xy(each, places) for each in layout.shapes[:domains]])
    sizes = np.array([np.bincount(strata[inside], minlength=shape[0]) for inside in held])
    allocation = points.allocate(sizes, total)
    drawn = np.hstack(
        [
            rng.choice(
                np.flatnonzero(held[domain] & (strata == stratum)), (REPEATS, allocation[domain, stratum])
            )
            for domain, stratum in np.argwhere(allocation)
        ]
    )
    weights = np.array([points.weights_of(strata[each], held[:, each], allocation, sizes) for each in drawn])
    found = defaultdict(list)
    for kind, zone, decay in layout.figures(places)[: 1 if domains == 1 else None]:
        reach = decay * shapely.intersects_xy(zone, places)
        tallies = [
            effective_counts(strata[each], truths[each], weight * reach[each], shape)
            for each, weight in zip(drawn, weights, strict=True)
        ]
        stratum_sizes = np.bincount(strata, reach, shape[0])
        counts, squared = np.stack(tallies, axis=1)
        sample = StratifiedCounts(counts, stratum_sizes, points.mapped_classes(shape[0]), squared)
        for code, species in list(enumerate(classes))[1:]:
            found[species].append(Simulated(kind, reach @ (truths == code), sample.area(code)))
    return found, points.planned_margins(sizes[0], allocation[0])


def area_rows(options, rng):
    layout, classes, places, *first = read_pixels(options.set, options.maps)
    _, _, later_places, *later = read_pixels(options.set, options.later_maps)
    dates = [(places, *first), (later_places, *later), (later_places, *halved_pixels(*later, rng))]
    alone, planned = simulate_points(layout, classes, *dates[0], domains=1, total=600, rng=rng)
    study = [simulate_points(layout, classes, *date, domains=5, total=667, rng=rng)[0] for date in dates]
    for code, species in list(enumerate(classes))[1:]:
        cover = f"{100 * np.mean(first[1] == code):.2f}% cover"
        yield (
            species,
            cover,
            *summed_up("one flight alone", alone[species]),
            f"planned {200 * planned[code - 1]:.0f}",
        )
        for row in study_rows([date[species] for date in study]):
            yield "", "", *row


@dataclass
class Landscape:
    """Blooms on a layout, as much like a map as a frame of squares needs."""

    layout: Layout
    classes: tuple
    truth: np.ndarray
    mapped: np.ndarray
    """Both are (blooms, 3): code, column, row."""

    @property
    def grid(self):
        return self.layout.grid

    def read(self, window):
        return np.zeros((window.height, window.width), np.uint8)

    def blooms(self):
        codes, columns, rows = self.mapped.T
        return Blooms(codes.astype(np.uint8), columns, rows, np.ones(len(codes), np.float32))

    def thinned(self, share, code=None):
        """Flowers, and the map's blooms with them, only in a random share of the places."""

        def kept(blooms):
            chances = np.random.default_rng(0).random(
                (self.grid.width // 200 + 1, self.grid.height // 200 + 1)
            )
            stays = chances[tuple((blooms[:, 1:] // 200).astype(int).T)] < share
            return blooms[stays | (code is not None and blooms[:, 0] != code)]

        return Landscape(self.layout, self.classes, kept(self.truth), kept(self.mapped))


def read_landscape(name, folder):
    classes = tuple((SHARED / "data" / name / "classes.txt").read_text().split())
    truths, mapped = [], []
    for path in sorted((SHARED / "data" / name / "val").glob("*.json")):
        labels = json.loads(path.read_text())
        marks = [shape for shape in labels["shapes"] if shape["label"] in classes]
        truths.append([(classes.index(mark["label"]), *np.mean(mark["points"], axis=0)) for mark in marks])
        blooms = gpd.read_file(folder / f"{path.stem}.blooms.gpkg", ignore_geometry=True)
        mapped.append(np.column_stack([blooms["species"].map(classes.index), blooms[["column", "row"]]]))
    size = np.array([labels["imageWidth"], labels["imageHeight"]])
    layout = Layout(math.ceil(math.sqrt(COPIES * len(truths))) ** 2, *size.tolist())
    order = np.random.default_rng(0).permutation(len(layout.corners)) % len(truths)

    def laid_out(pictures):
        inside = [np.clip(np.reshape(each, (-1, 3)), 0, [255, *(size - 0.01)]) for each in pictures]
        return np.vstack(
            [inside[each] + (0, *corner) for each, corner in zip(order, layout.corners, strict=True)]
        )

    return Landscape(layout, classes, laid_out(truths), laid_out(mapped))


def simulate_squares(landscape, domains, total, rng):
    """By species, the figures that `total` squares give, and the median width from them without the map."""
    layout = landscape.layout
    side = squares.choose_side_px([landscape])
    shapes = zip(KINDS[:domains], layout.shapes, strict=False)
    spread = [Domain(kind=kind, name=kind, parts={0: shape.wkb_hex}) for kind, shape in shapes]
    frame = squares.SquareFrame([landscape], spread, landscape.classes[1:], side)
    none = np.empty(0, int)
    draws = [
        squares.sequential_poisson(rng.random(len(frame.sizes)), frame.sizes, total, none)
        for _ in range(REPEATS)
    ]
    drawn = np.array([chosen for chosen, _ in draws])
    chances = np.array([every[chosen] for chosen, every in draws])
    boxes = shapely.box(*frame.bounds.T)
    centres = shapely.get_coordinates(shapely.centroid(boxes))

    found, plain = defaultdict(list), {}
    for code, species in list(enumerate(landscape.classes))[1:]:
        truth, mapped = (each[each[:, 0] == code, 1:] for each in (landscape.truth, landscape.mapped))
        edges = [np.arange(0, length + side, side) for length in layout.grid.shape]
        counted = np.histogram2d(truth[:, 1], truth[:, 0], edges)[0].ravel()
        figures = zip(*map(layout.figures, (centres, truth, mapped)), strict=True)
        for (kind, zone, decay), (*_, truth_decay), (*_, mapped_decay) in list(figures)[
            : 1 if domains == 1 else None
        ]:
            shares = squares.shares_inside(boxes, zone)[drawn]
            is_inside = shares > 0
            sample = CountedSquares(
                counted[drawn],
                frame.blooms[drawn, code - 1] * is_inside,
                chances,
                np.where(is_inside, shares, 1),
                decay[drawn] * is_inside,
            )
            interval = sample.total(mapped_decay @ shapely.intersects_xy(zone, mapped))
            found[species].append(Simulated(kind, truth_decay @ shapely.intersects_xy(zone, truth), interval))
        plain[species] = width_without_map(counted[drawn], shapely.area(boxes)[drawn], chances) / len(truth)
    return found, plain, frame.planned_margins(total)[0]


def width_without_map(counted, areas, chances):
    """The median width of the usual interval from the same squares, scaled up by area."""
    density = (counted / chances).sum(axis=1, keepdims=True) / (areas / chances).sum(axis=1, keepdims=True)
    variance = ((1 - chances) * ((counted - density * areas) / chances) ** 2).sum(axis=1)
    return 2 * student.ppf(0.975, counted.shape[1] - 1) * np.median(np.sqrt(variance))


def count_rows(options, rng):
    usual = [read_landscape(options.set, folder) for folder in (options.maps, options.later_maps)]
    last = len(usual[0].classes) - 1
    for dates, is_rare in ((usual, False), ([each.thinned(RARE_SHARE, last) for each in usual], True)):
        # Thinning uses the same random numbers, so a halved rare species keeps the lower half of its share.
        halved = dates[1].thinned(RARE_SHARE / 2, last) if is_rare else dates[1].thinned(0.5)
        alone, plain, planned = simulate_squares(dates[0], domains=1, total=40, rng=rng)
        study = [simulate_squares(date, domains=5, total=100, rng=rng)[0] for date in (*dates, halved)]
        for code, species in list(enumerate(dates[0].classes))[last if is_rare else 1 :]:
            (figure,) = alone[species]
            remark = f"planned {200 * planned[code - 1]:.0f}; without the map {100 * plain[species]:.0f}"
            name = f"{species}, made rare" if is_rare else species
            yield name, f"{figure.truth:,.0f} blooms", *summed_up("one flight alone", [figure]), remark
            for row in study_rows([date[species] for date in study]):
                yield "", "", *row


def study_rows(dates):
    """A row for each kind of figure, over the first two dates, and for each kind of change."""
    # Where a species is absent, an interval that starts at 0 can't fail.
    first, same, halved = (
        [each for each, start in zip(date, dates[0], strict=True) if start.truth] for date in dates
    )
    for kind in dict.fromkeys(figure.kind for figure in first):
        yield *summed_up(kind, [figure for figure in first + same if figure.kind == kind]), ""
    for name, later in (("no change", same), ("halving", halved)):
        for kind in ("flight", "group"):
            pairs = [
                (before, after) for before, after in zip(first, later, strict=True) if before.kind == kind
            ]
            changes = [
                Simulated(kind, after.truth - before.truth, after.interval.minus(before.interval))
                for before, after in pairs
            ]
            row = summed_up(f"{name}, {kind}", changes, [before.truth for before, _ in pairs])
            falls = np.mean([change.interval.high < 0 for change in changes])
            yield *row, f"a fall is found in {falls:.0%}" if later is halved else ""


def summed_up(name, figures, scales=None):
    truths = np.array([[figure.truth] for figure in figures])
    _, _, low, high = np.stack([astuple(figure.interval) for figure in figures], axis=1)
    scales = truths if scales is None else np.array(scales)[:, None]
    holds = np.mean((low <= truths + 1e-9) & (truths - 1e-9 <= high))
    return name, f"{100 * holds:.1f}", f"{100 * np.median((high - low) / scales):.0f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("set")
    parser.add_argument("maps", type=Path)
    parser.add_argument("later_maps", type=Path)
    arguments = parser.parse_args()
    rows = count_rows if any(arguments.maps.glob("*.blooms.gpkg")) else area_rows
    table(arguments.set, COLUMNS, rows(arguments, np.random.default_rng(0)))
