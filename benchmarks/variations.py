"""Changed copies of a labelled set, for accuracy.py.

python variations.py KIND SET FOLDER SEED
"""

import base64
import json
import shutil
import sys
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

import forage

SQUARE_PX = 150


def quarter(source, folder, rng):
    files = sorted((source / "train").glob("*.json"))
    for file in rng.choice(files, len(files) // 4, replace=False):
        shutil.copyfile(file, folder / file.name)
        shutil.copyfile(file.with_suffix(".jpg"), folder / f"{file.stem}.jpg")


def sparse(source, folder, rng):
    """In each picture, up to three plants of each species and three squares of plain ground."""
    for labels in forage.read_labels(source / "train"):
        shapes = []
        for code, name in enumerate(labels.classes):
            plants = [plant for plant in labels.plants if plant.code == code]
            for index in rng.permutation(len(plants))[:3]:
                (top, bottom), (left, right) = plants[index].window.toranges()
                mask = base64.b64encode(cv2.imencode(".png", plants[index].mask().view(np.uint8))[1]).decode()
                corners = [[int(left), int(top)], [int(right) - 1, int(bottom) - 1]]
                shapes.append({"label": name, "shape_type": "mask", "points": corners, "mask": mask})
        ground, square = (labels.rasterise() == 0).view(np.uint8), np.ones((SQUARE_PX, SQUARE_PX))
        free = np.argwhere(cv2.erode(ground, square, anchor=(0, 0), borderValue=0))
        for top, left in rng.choice(free, min(3, len(free)), replace=False).tolist():
            corners = [[left, top], [left + SQUARE_PX - 1, top + SQUARE_PX - 1]]
            shapes.append({"label": "ground", "shape_type": "rectangle", "points": corners})
        picture = shutil.copyfile(labels.picture.path, folder / labels.picture.path.name)
        picture.with_suffix(".json").write_text(json.dumps({"imagePath": picture.name, "shapes": shapes}))


def tenfold(source, folder, rng):
    """Each picture ten times, saved at different qualities so that no two are the same file."""
    for file in sorted((source / "train").glob("*.json")):
        document, picture = json.loads(file.read_text()), Image.open(file.with_suffix(".jpg"))
        for copy in range(10):
            name = f"{file.stem}{copy}.jpg"
            picture.save(folder / name, quality=85 + copy)
            (folder / name).with_suffix(".json").write_text(json.dumps(document | {"imagePath": name}))


def altered(gain=1.0, turns=0):
    """val/ and its truth, laid out as score.py wants them."""

    def write(source, folder, rng):
        shutil.copyfile(source / "classes.txt", folder / "classes.txt")
        (folder / "val").mkdir(), (folder / "truth").mkdir()
        for file in (source / "val").glob("*.jpg"):
            rgb = np.clip(np.rint(np.array(Image.open(file)) * gain), 0, 255).astype(np.uint8)
            truth = np.array(Image.open(source / "truth" / f"{file.stem}.png"))
            for part, pixels in (("val", rgb), ("truth", truth)):
                Image.fromarray(np.rot90(pixels, turns)).save(
                    folder / part / f"{file.stem}.png", compress_level=1
                )
            (folder / "val" / f"{file.stem}.json").touch()

    return write


KINDS = {
    "quarter": quarter,
    "sparse": sparse,
    "tenfold": tenfold,
    "darker": altered(gain=0.7),
    "brighter": altered(gain=1.3),
    "turned": altered(turns=1),
}

if __name__ == "__main__":
    kind, source, folder, seed = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]), int(sys.argv[4])
    (unfinished := folder.with_suffix(".unfinished")).mkdir()
    KINDS[kind](source, unfinished, np.random.default_rng(seed))
    unfinished.rename(folder)
