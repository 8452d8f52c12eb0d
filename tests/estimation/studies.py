"""Maps with known errors, and a checker who never errs."""

import numpy as np
import pandas as pd

from tests.ecology.scenes import CLASSES, write_map


def fill_in(sample, truth, classes=CLASSES):
    """Answer every point from `truth`: an array of codes, or one for each map's name."""
    sheet = pd.read_csv(sample.sheet)
    truths = truth if isinstance(truth, dict) else dict.fromkeys(sheet["map"], truth)
    places = zip(sheet["map"], sheet["row"], sheet["column"], strict=True)
    sheet["species"] = [classes[truths[name][row, column]] for name, row, column in places]
    sheet.to_csv(sample.sheet, index=False)
    return sheet


def flown(folder, name, date, share=1.0, seed=0, **tags):
    """A 60 x 40 m map and its truth. Salvia covers more of the left half, where the map also misses more."""
    rng = np.random.default_rng(seed)
    chance, found = rng.random((2, 40, 60))
    is_left = np.arange(60) < 30
    truth = np.select([chance < share * np.where(is_left, 0.3, 0.1), chance > 0.95], [1, 2])
    mapped = np.where(found < np.where(is_left, 0.5, 0.9), truth, 0)
    mapped[found > 0.98] = 1
    truth, mapped = (each.repeat(10, 0).repeat(10, 1) for each in (truth, mapped))
    return write_map(folder / f"{name}.species.tif", mapped, site="Hill", date=date, **tags), truth
