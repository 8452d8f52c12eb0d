"""Map and count real plants: train on each set's train/, and score its val/ with the independent scripts.

Figures are means over the seeds, printed as Markdown. Models and maps in the work folder are reused.
"""

import argparse
import csv
import hashlib
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import rasterio
from measuring import FORAGE, HERE, SHARED, run, table
from PIL import Image

DATA = SHARED / "data"
COUNTED = ("portulaca", "arnica", "sorghum-clicks")
LEAVES = ("hogweed", "peanut", "soy")
MASKED = (*LEAVES, "sorghum", "apple")
PAINTED = ("peanut", "soy", "sorghum")
FLIGHTS = ("dull", "sunny", "evening", "hazy", "cloud-shadows", "soft")
OPTIONS = {"arnica": ("--gsd-cm", 0.133)}
SQUARE_PX, FEW_CLICKS, FEW_SQUARES = 512, 150, 10
BLOOM_PX = 30
"""The middle of the range that the data's notes give for portulaca."""


class Benchmark:
    def __init__(self, options):
        self.work, self.seeds, self.threads = options.work, range(options.seeds), options.threads
        self.steps = options.steps
        self.work.mkdir(parents=True, exist_ok=True)

    def model(self, name, seed, *options, sources=None):
        sources = sources or [DATA / name / "train"]
        path = self.work / f"{name}-{sources[-1].name}{''.join(map(str, options))}-{seed}.forage"
        if not path.exists():
            options = [*options, *OPTIONS.get(name, ()), "--seed", seed, "--threads", self.threads]
            run(*FORAGE, "train", *sources, "-o", path, *options)
        return path

    def maps(self, model, pictures, *options):
        folder = self.work / f"{model.stem}-maps-{pictures.stem}"
        if not (done := folder / "done").exists():
            run(*FORAGE, "map", pictures, "-m", model, "-o", folder, "--threads", self.threads, *options)
            done.touch()
        return folder

    def val_maps(self, name, seed, *options, sources=None):
        model = self.model(name, seed, *options, sources=sources)
        return self.maps(model, DATA / name / "val", *OPTIONS.get(name, ()))

    def relit_maps(self, name, seed, flight):
        if not (folder := self.work / f"{name}-relit").exists():
            run(sys.executable, SHARED / "relight.py", DATA / name / "val", folder)
        return self.maps(self.model(name, seed), folder / flight)

    def counts(self):
        """F1 and count error, by the script and by `forage compare`, which also draws the overlays."""
        yield "set", "F1", "each seed", "count error", "each seed", "first seed's F1 by `forage compare`"
        for name in COUNTED:
            maps = [self.val_maps(name, seed) for seed in self.seeds]
            scores = [score("score_points.py", name, each) for each in maps]
            compared = self.compare(name, maps[0])
            f1, errors = ([each[key] for each in scores] for key in ("f1", "count_error"))
            yield name, *spread(f1), *spread(errors), f"{compared['mean_f1']:.3f}"

    def deep(self):
        """With --deep, from the first seed."""
        yield "set", "species or measure", "IoU, F1 or error", "area ratio"
        for name in (*MASKED, *COUNTED):
            maps = self.val_maps(name, 0, "--deep", "--steps", self.steps)
            scores = score("score.py" if name in MASKED else "score_points.py", name, maps)
            ratios = area_ratios(name, maps) if name in MASKED else {}
            for key in [*ratios, "mean"] if ratios else ("f1", "count_error"):
                yield name, key, f"{scores[key]:.3f}", ratios.get(key, "")

    def compare(self, name, maps):
        output = ["-o", f"{maps}-comparison", "--overwrite", "--json"]
        return json.loads(run(*FORAGE, "compare", maps, DATA / name / "val", *output))

    def clicks(self):
        """What is learned from clicks alone."""
        yield "measure", "value", "each seed"
        shares = [clicked_share(self.val_maps("portulaca", seed)) for seed in self.seeds]
        yield "portulaca's clicked pixels mapped as their species", *spread(shares)
        maps = [self.val_maps("sorghum-clicks", seed) for seed in self.seeds]
        yield (
            "IoU of sorghum-clicks",
            *spread([score("score.py", "sorghum-clicks", each)["mean"] for each in maps]),
        )
        sources = [few_clicks(self.work / f"few-{seed}", seed) for seed in self.seeds]
        maps = [self.val_maps("portulaca", seed, sources=[source]) for seed, source in enumerate(sources)]
        f1 = [score("score_points.py", "portulaca", each)["f1"] for each in maps]
        yield f"F1 of portulaca from {FEW_CLICKS} clicks", *spread(f1)

    def sizes(self):
        """Portulaca with coarser pixels, from the first seed."""
        yield "usual bloom (px)", "F1", "count error"
        for factor in (1, 2, 3, 5):
            source = shrunk(self.work / f"shrunk-{factor}", factor)
            model = self.model("portulaca", 0, "--gsd-cm", factor, sources=[source])
            # Resampled as it is read, val/ keeps its labels and the script's tolerance.
            scores = score(
                "score_points.py", "portulaca", self.maps(model, DATA / "portulaca/val", "--gsd-cm", 1)
            )
            yield f"{BLOOM_PX / factor:.0f}", f"{scores['f1']:.3f}", f"{scores['count_error']:.3f}"

    def formats(self):
        """The same clicks, saved in three formats."""
        import forage
        from forage.models.file import pack

        yield "format", "same weights as from LabelMe"
        folder = one_bed_three_ways(self.work / "formats")
        sources = {"LabelMe": "bed.json", "GIS": "bed.gpkg", "sheet": "bed.csv"}
        states = []
        for kind, file in sources.items():
            model = forage.train(folder / file, None, image=folder / "bed.tif", unlabelled="ground")
            states.append(hashlib.sha256(pack(model.predictor.state())).digest())
            yield kind, "yes" if states[-1] == states[0] else "no"

    def masks(self):
        """From masks: each species' IoU, and its mapped area over its labelled area."""
        yield "set", "species", "IoU", "each seed", "area ratio"
        means = {}
        for name in MASKED:
            maps = [self.val_maps(name, seed) for seed in self.seeds]
            scores = [score("score.py", name, each) for each in maps]
            self.compare(name, maps[0])
            ratios = [area_ratios(name, each) for each in maps]
            for species in ratios[0]:
                ratio = np.mean([each[species] for each in ratios])
                yield name, species, *spread([each[species] for each in scores]), f"{ratio:.2f}"
            means[name] = [each["mean"] for each in scores]
        for title, names in (("the three leaf sets", LEAVES), ("all five", MASKED)):
            yield title, "mean", *spread(np.mean([means[name] for name in names], axis=0)), ""

    def light(self):
        """Over relight.py's six other flights: the fall in IoU, and the factor by which a total changes."""
        yield "set", "fall in IoU", "mean factor", "worst factor"
        falls, factors = [], []
        for name in (*MASKED, "portulaca"):
            fall, logs = [], []
            for seed in self.seeds:
                maps = [self.relit_maps(name, seed, flight) for flight in ("same", *FLIGHTS)]
                same, *others = (
                    list(totals(each, "pixels" if name in MASKED else "count").values()) for each in maps
                )
                logs += abs(np.log(np.maximum(others, 1) / np.maximum(same, 1))).ravel().tolist()
                if name in MASKED:
                    first, *rest = (score("score.py", name, each)["mean"] for each in maps)
                    fall.append(first - np.mean(rest))
            if name in MASKED:
                falls, factors = falls + fall, factors + logs
                yield name, f"{np.mean(fall):.3f}", *mean_and_worst(logs)
            else:
                yield "all five", f"{np.mean(falls):.3f}", *mean_and_worst(factors)
                yield f"{name}'s counts", "", *mean_and_worst(logs)

    def flights(self):
        """One square metre of arnica on three real flights."""
        yield "flight", "arnica's cover (%)", "its count"
        for picture in sorted((DATA / "arnica/flights").glob("*.png")):
            size = picture.stem.partition("_")[2].removesuffix("cm")
            maps = [self.maps(self.model("arnica", seed), picture, "--gsd-cm", size) for seed in self.seeds]
            pixels = np.prod(Image.open(picture).size)
            cover, count = (
                np.mean([totals(each, key)["arnica"] for each in maps]) for key in ("pixels", "count")
            )
            yield picture.stem, 100 * cover / pixels, f"{count:.0f}"

    def squares(self):
        """From the same strokes, and ten complete squares drawn at random."""
        return self.strokes(with_squares=True)

    def strokes(self, with_squares=False):
        """From 100 brush strokes: two a class, and the rest where the map of those before was wrong."""
        yield "set", "IoU", "each seed", "largest factor by which an area is off"
        means = []
        for name in PAINTED:
            maps = []
            for seed in self.seeds:
                if not (source := self.work / f"{name}-strokes-{seed}" / "strokes").exists():
                    run(sys.executable, HERE / "painting.py", DATA / name, source, seed)
                squares = [few_squares(source.parent / "squares", name, seed)] if with_squares else []
                maps.append(self.val_maps(name, seed, "--unlabelled", "ignore", sources=[source, *squares]))
            means.append([score("score.py", name, each)["mean"] for each in maps])
            ratios = np.array([list(area_ratios(name, each).values()) for each in maps])
            yield name, *spread(means[-1]), np.maximum(ratios, 1 / ratios).max()
        yield "mean", *spread(np.mean(means, axis=0)), ""


def score(script, name, maps):
    lines = run(sys.executable, SHARED / script, DATA / name / "val", maps).splitlines()
    return {key: float(value) for key, value in map(str.split, lines)}


def spread(values):
    return f"{np.mean(values):.3f}", ", ".join(f"{value:.3f}" for value in values)


def mean_and_worst(logs):
    return np.exp(np.mean(logs)), np.exp(np.max(logs))


def totals(maps, key):
    """By species, its "pixels" or its "count" over a folder of maps."""
    summaries = [json.loads(path.read_text())["classes"] for path in maps.glob("*.summary.json")]
    return {name: sum(each[name][key] for each in summaries) for name in list(summaries[0])[1:]}


def area_ratios(name, maps):
    """By species, its mapped area over its labelled area."""
    classes = (DATA / name / "classes.txt").read_text().split()
    masks = [
        Image.open(DATA / name / f"truth/{path.stem}.png") for path in (DATA / name / "val").glob("*.json")
    ]
    pixels = sum(np.bincount(np.ravel(mask), minlength=len(classes)) for mask in masks)
    mapped = totals(maps, "pixels")
    return {name: mapped[name] / area for name, area in zip(classes[1:], pixels[1:], strict=True)}


def clicked_share(maps):
    hits = []
    for path in (DATA / "portulaca/val").glob("*.json"):
        with rasterio.open(maps / f"{path.stem}.species.tif") as raster:
            names, codes = json.loads(raster.tags()["CLASS_NAMES"]), raster.read(1)
        for shape in json.loads(path.read_text())["shapes"]:
            column, row = np.clip(shape["points"][0], 0, np.array(codes.shape[::-1]) - 1).astype(int)
            hits.append(names[codes[row, column]] == shape["label"])
    return np.mean(hits)


def few_clicks(folder, seed):
    """Whole squares of portulaca's train/, drawn at random until they hold `FEW_CLICKS`."""
    folder.mkdir(exist_ok=True)
    squares = []
    for path in sorted((DATA / "portulaca/train").glob("*.jpg")):
        squares += [
            (path, SQUARE_PX * np.array(place))
            for place in np.ndindex(*np.array(Image.open(path).size) // SQUARE_PX)
        ]
    clicks = 0
    for index in np.random.default_rng(seed).permutation(len(squares)):
        if (clicks := clicks + save_square(*squares[index], folder)) >= FEW_CLICKS:
            break
    return folder


def few_squares(folder, name, seed):
    """A square from each of `FEW_SQUARES` pictures of a set's train/."""
    folder.mkdir(exist_ok=True)
    rng = np.random.default_rng(seed)
    for path in rng.permutation(sorted((DATA / name / "train").glob("*.jpg")))[:FEW_SQUARES]:
        save_square(path, rng.integers(np.array(Image.open(path).size) - SQUARE_PX + 1), folder)
    return folder


def save_square(path, corner, folder):
    """Part of a picture, with the shapes that reach into it, flagged as complete. Return their number."""
    shapes = json.loads(path.with_suffix(".json").read_text())["shapes"]
    shapes = [
        shape | {"points": points.tolist()}
        for shape in shapes
        if (points := shape["points"] - corner).max(axis=0).min() >= 0
        and points.min(axis=0).max() < SQUARE_PX
    ]
    square = folder / f"{path.stem}_{corner[0]}_{corner[1]}.png"
    Image.open(path).crop((*corner, *corner + SQUARE_PX)).save(square)
    document = {"imagePath": square.name, "shapes": shapes, "flags": {"complete": True}}
    square.with_suffix(".json").write_text(json.dumps(document))
    return len(shapes)


def shrunk(folder, factor):
    """Portulaca's train/, with pixels `factor` times as large."""
    folder.mkdir(exist_ok=True)
    for path in sorted((DATA / "portulaca/train").glob("*.jpg")):
        Image.open(path).reduce(factor).save(picture := folder / f"{path.stem}.png", compress_level=1)
        shapes = json.loads(path.with_suffix(".json").read_text())["shapes"]
        shapes = [shape | {"points": np.divide(shape["points"], factor).tolist()} for shape in shapes]
        picture.with_suffix(".json").write_text(json.dumps({"imagePath": picture.name, "shapes": shapes}))
    return folder


def one_bed_three_ways(folder):
    """A corner of one bed as a GeoTIFF, with its clicks for LabelMe, for a GIS and in a sheet."""
    import geopandas

    folder.mkdir(exist_ok=True)
    path, side = DATA / "portulaca/train/bed_04.jpg", 1000
    rgb = np.array(Image.open(path))[:side, :side].transpose(2, 0, 1)
    transform = rasterio.Affine(0.001, 0, 434_000, 0, -0.001, 3_774_000)
    with rasterio.open(
        folder / "bed.tif", "w", "GTiff", side, side, 3, "EPSG:32611", transform, "uint8"
    ) as bed:
        bed.write(rgb)
    shapes = [
        each
        for each in json.loads(path.with_suffix(".json").read_text())["shapes"]
        if max(each["points"][0]) < side
    ]
    (folder / "bed.json").write_text(json.dumps({"imagePath": "bed.tif", "shapes": shapes}))
    names = [shape["label"] for shape in shapes]
    east, north = transform * np.transpose([shape["points"][0] for shape in shapes])
    points = geopandas.points_from_xy(east, north, crs="EPSG:32611")
    geopandas.GeoDataFrame({"species": names}, geometry=points).to_file(folder / "bed.gpkg")
    with (folder / "bed.csv").open("w", newline="") as sheet:
        csv.writer(sheet).writerows(
            [("species", "easting", "northing"), *zip(names, east, north, strict=True)]
        )
    return folder


def main():
    cases = ("counts", "clicks", "sizes", "formats", "masks", "light", "flights")
    cases += ("strokes", "squares", "deep")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=cases, default=cases)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--steps", type=int, default=6000, help="of each deep model")
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir()) / "forage-accuracy")
    options = parser.parse_args()
    if not (SHARED / "score_points.py").exists():
        parser.error("this needs the labelled sets and their scripts in ../shared")
    benchmark = Benchmark(options)
    for case in options.cases:
        rows = getattr(benchmark, case)()
        table(getattr(benchmark, case).__doc__.rstrip("."), next(rows), rows)


if __name__ == "__main__":
    main()
