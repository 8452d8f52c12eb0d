"""The random-forest peer: scikit-image's multiscale pixel features, as ilastik uses them.

python forest.py SET MAPS_FOLDER
"""

import json
import sys
from pathlib import Path

import numpy as np
import rasterio
from PIL import Image
from skimage.feature import multiscale_basic_features
from sklearn.ensemble import RandomForestClassifier

SAMPLES = 60_000


def features(picture):
    found = multiscale_basic_features(
        np.array(Image.open(picture)), sigma_min=1, sigma_max=16, channel_axis=-1, workers=1
    )
    return found.reshape(-1, found.shape[-1])


def main(source, folder):
    rng, pictures, inputs, codes = np.random.default_rng(0), sorted(source.glob("train/*.jpg")), [], []
    for picture in pictures:
        truth = np.array(Image.open(source / "truth" / f"{picture.stem}.png")).ravel()
        weights = np.bincount(truth)[truth] ** -0.5
        drawn = rng.choice(len(truth), SAMPLES // len(pictures), p=weights / weights.sum())
        inputs.append(features(picture)[drawn])
        codes.append(truth[drawn])
    forest = RandomForestClassifier(30, max_depth=12, random_state=0).fit(
        np.vstack(inputs), np.concatenate(codes)
    )

    folder.mkdir()
    for picture in source.glob("val/*.jpg"):
        width, height = Image.open(picture).size
        with rasterio.open(
            folder / f"{picture.stem}.species.tif", "w", "GTiff", width, height, 1, dtype="uint8"
        ) as out:
            out.write(forest.predict(features(picture)).reshape(height, width), 1)
            out.update_tags(CLASS_NAMES=json.dumps((source / "classes.txt").read_text().split()))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
