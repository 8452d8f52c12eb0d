"""Inputs for deep.py. Each is made in a process of its own: python deep_inputs.py FUNCTION TARGET SOURCE"""

import shutil
import sys
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import rasterio
from mosaics import TILED
from PIL import Image

import forage

SQUARE_PX, SQUARES = 320, 20
"""The mosaic is 6,400 px each way."""
STAND = 2
"""Ground with plants comes in stands this many squares across."""


def ungated(target, model):
    """The same model, with a network that sees everything."""
    model = forage.load_model(model)
    replace(model, predictor=replace(model.predictor, gate_threshold=0.0)).save(target, overwrite=True)


def plain(target, data):
    """A set for score.py of one mosaic: a tenth is pieces of val/ with plants, the rest pieces without."""
    rng, stands, grounds = np.random.default_rng(0), [], []
    for labels in sorted((data / "val").glob("*.json")):
        paths = labels.with_suffix(".jpg"), data / "truth" / f"{labels.stem}.png"
        frame = np.dstack([np.array(Image.open(path)) for path in paths])
        stands += [piece for piece in _squares(frame, STAND * SQUARE_PX, SQUARE_PX) if piece[..., 3].any()]
        grounds += [piece for piece in _squares(frame, SQUARE_PX, 40) if not piece[..., 3].any()]

    rows = [
        [np.rot90(grounds[index], index) for index in row] for row in rng.choice(len(grounds), (SQUARES,) * 2)
    ]
    mosaic = cv2.vconcat([np.hstack(row) for row in rows])
    places = list(_squares(mosaic, STAND * SQUARE_PX, STAND * SQUARE_PX))
    for index in rng.choice(len(places), len(places) // 10, replace=False):
        places[index][:] = stands[rng.integers(len(stands))]
    # Off the lattice of the model's tiles, as real stands are.
    mosaic = np.roll(mosaic, (137, 211), (0, 1))

    for folder in ("val", "truth"):
        (target / folder).mkdir(parents=True)
    shutil.copy(data / "classes.txt", target)
    (target / "val/mosaic.json").touch()
    Image.fromarray(mosaic[..., 3]).save(target / "truth/mosaic.png")
    with rasterio.open(
        target / "val/mosaic.tif", "w", "GTiff", *mosaic.shape[:2], 3, dtype="uint8", **TILED
    ) as file:
        file.write(np.moveaxis(mosaic[..., :3], 2, 0))


def _squares(frame, side, step):
    for top in range(0, len(frame) - side + 1, step):
        for left in range(0, frame.shape[1] - side + 1, step):
            yield frame[top : top + side, left : left + side]


if __name__ == "__main__":
    globals()[sys.argv[1]](*map(Path, sys.argv[2:]))
