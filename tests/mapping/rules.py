"""A model that needs no training, so that tests of the pipeline are quick and their answers known."""

import json
import os
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import cv2
import numpy as np
import rasterio
from rasterio.windows import Window

import forage
from forage.mapping.bloom_file import writing_blooms
from forage.models.base import Blooms, Prediction, Predictor, bounded
from forage.models.model import Model

CLASSES = ("ground", "pink", "white")


@dataclass(frozen=True)
class ColourRule(Predictor):
    """Pink pixels are one species. White ones are another, but only within a halo's reach of pink."""

    kind = "colour rule"
    class_count = len(CLASSES)
    stride_px: int = 10
    alignment_px: int = 20
    halo_px: int = 40

    def predict(self, rgb, valid, core=None):
        core = core or np.s_[:, :]
        pink = (rgb[0] > 150) & (rgb[1] < 110) & (rgb[2] > 120) & valid
        near_pink = cv2.dilate(pink.view(np.uint8), np.ones((2 * self.halo_px + 1,) * 2, np.uint8)) > 0
        species = np.select([~valid, pink, (rgb.min(axis=0) > 200) & near_pink], [255, 1, 2])[core]
        with np.errstate(invalid="ignore"):
            pixels = self._per_cell(valid[core])
            shares = np.array([self._per_cell(species == code) / pixels for code in range(len(CLASSES))])
            blueness = self._per_cell((rgb[2] * valid)[core]) / pixels / 150
        layers = {
            "probability": shares.astype(np.float32),
            "unfamiliarity": blueness[None].astype(np.float32),
        }
        return Prediction(species.astype(np.uint8), layers)

    def state(self):
        return asdict(self)

    @classmethod
    def from_state(cls, state):
        return cls(*(state.get(key, int) for key in ("stride_px", "alignment_px", "halo_px")))

    def _per_cell(self, values):
        for axis in (0, 1):
            values = np.add.reduceat(values, range(0, values.shape[axis], self.stride_px), axis, np.int64)
        return values


@dataclass(frozen=True)
class CountingRule(ColourRule):
    """Also counts pink: a bloom at the centroid of each patch of it that is no wider than the halo."""

    kind = "counting rule"
    counted = (1,)

    def predict(self, rgb, valid, core=None):
        pink = (rgb[0] > 150) & (rgb[1] < 110) & (rgb[2] > 120) & valid
        _, _, boxes, centroids = cv2.connectedComponentsWithStats(pink.view(np.uint8))
        is_small = boxes[1:, 2:4].max(axis=1) <= self.halo_px
        blooms = blooms_at([(1, column + 0.5, row + 0.5) for column, row in centroids[1:][is_small]])
        window = Window.from_slices(*bounded(core, valid.shape))
        blooms = blooms.within(window).shifted(-window.col_off, -window.row_off)
        return replace(super().predict(rgb, valid, core), blooms=blooms)


def blooms_at(places, probability=0.9):
    """Blooms from (code, column, row) triples."""
    codes, columns, rows = np.reshape(np.array(places, float), (-1, 3)).T
    return Blooms(codes.astype(np.uint8), columns, rows, np.full(len(codes), probability, np.float32))


def add_blooms(path, places, counted=None):
    """Make any species raster a counted map, from (code, column, row) triples, and open it.

    `counted` names the counted species. Default: those among the places.
    """
    found, blooms = forage.open_map(path), blooms_at(places)
    with rasterio.open(found.path, "r+") as dataset:
        names = counted or [found.classes[code] for code in np.unique(blooms.codes)]
        dataset.update_tags(COUNTED=json.dumps(list(names)))
    found.files.blooms.unlink(missing_ok=True)
    with writing_blooms(found.files.blooms, found.grid, found.classes) as write:
        write(blooms)
    return forage.open_map(path)


@dataclass(frozen=True)
class GatedRule(ColourRule):
    """Signs a folder with its process id at each block, and from the third on waits until "open" is there."""

    gate: str = ""

    def predict(self, rgb, valid, core=None):
        gate = Path(self.gate)
        (gate / f"block-{os.getpid()}-{time.monotonic_ns()}").touch()
        if len(list(gate.glob("block-*"))) > 2:
            (gate / f"waiting-{os.getpid()}").touch()
            wait_for(lambda: (gate / "open").exists())
        return super().predict(rgb, valid, core)


def colour_model(predictor=None, **fields):
    return Model(classes=CLASSES, predictor=predictor or ColourRule(), **fields)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return found
