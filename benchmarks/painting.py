"""Label a set's train/ with 100 brush strokes, as class rasters: ``painting.py SET FOLDER SEED``.

The painter is the data's own strokes.py. Between rounds it looks at the maps of the app's live model.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
from measuring import SHARED
from PIL import Image

import forage
from forage.models.predict import predict_window
from forage.raster.reader import open_picture
from forage.training.live import LiveFit

STROKES, STROKES_PER_ROUND = 100, 20
UNKNOWN = 255


def paint(data, folder, seed):
    sys.path.append(str(SHARED))
    from strokes import Painter

    photos = [path.with_suffix(".jpg") for path in sorted((data / "train").glob("*.json"))]
    truths = [np.array(Image.open(data / f"truth/{photo.stem}.png")) for photo in photos]
    painter, live = Painter(truths, seed), LiveFit(seed=seed)
    (unfinished := folder.with_name("unfinished")).mkdir(parents=True, exist_ok=True)
    shutil.copy(data / "classes.txt", unfinished)

    strokes = painter.first()
    for total in range(STROKES_PER_ROUND, STROKES + 1, STROKES_PER_ROUND):
        save(strokes, photos, truths, unfinished)
        labels = forage.read_labels(unfinished, unlabelled="ignore")
        model = live.refit(labels)
        while not live.is_settled:
            model = live.refit(labels)
        names = (data / "classes.txt").read_text().split()
        codes = np.zeros(256, np.uint8)
        codes[: len(model.classes)] = list(map(names.index, model.classes))
        maps = [codes[predict_window(model.predictor, open_picture(photo)).species] for photo in photos]
        strokes += painter.mend(maps, total - len(strokes))
    save(strokes, photos, truths, unfinished)
    unfinished.rename(folder)


def save(strokes, photos, truths, folder):
    for index in {stroke.picture for stroke in strokes}:
        codes = np.full(truths[index].shape, UNKNOWN, np.uint8)
        for stroke in strokes:
            if stroke.picture == index:
                codes[stroke.mask(codes.shape)] = stroke.code
        shutil.copy(photos[index], folder)
        Image.fromarray(codes).save(folder / f"{photos[index].stem}_mask.png")


if __name__ == "__main__":
    paint(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
