"""From one picture to its map's files: blocks out to the workers, and their predictions into one writer.

The blocks depend on the picture and the model, never on the number of threads, so the map doesn't either.
"""

import json
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

import cv2
import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window

from forage.classes import NO_DATA, count_classes
from forage.errors import ImageError
from forage.figures.previews import preview_png
from forage.geo.grid import Grid, paste, window_on
from forage.mapping.job import Job
from forage.mapping.map_files import MapFiles
from forage.mapping.species_map import PREVIEW_PX, class_areas
from forage.models.base import Predictor, is_unfamiliar
from forage.models.predict import Block, WindowPrediction, predict_block
from forage.outputs import staging
from forage.parallel import Workers
from forage.progress import Advance
from forage.raster.picture import Picture
from forage.raster.writer import Write, writing_raster

# Each halo is measured twice, so blocks are as large as memory allows.
BLOCK_PX = 2960
"""The side of a block with its halo, in the model's pixels."""
_SOURCE_CORE_PX = 4400
"""The side of a core in the picture's own pixels, where those are finer."""
_BAND_PX = 30_000_000
"""The pixels that one row of blocks may hold, where the file must be decoded a whole row at a time."""
_LANE_PX = 10_000
"""Blocks of one lane share decoded halos, which wait in memory for the next row."""


@dataclass(frozen=True)
class MappedBlock:
    """What a worker sends back. `thumbnail` is red, green, blue and the class, on the preview's grid."""

    prediction: WindowPrediction
    pixel_counts: NDArray[np.int64]
    thumbnail: NDArray[np.uint8]
    thumbnail_window: Window


def make_map(job: Job, files: MapFiles, workers: Workers, advance: Advance) -> None:
    """Write all of a map's files, or leave those that were there. `advance` is given shares of the whole."""
    started = time.perf_counter()
    with staging(files.summary) as stage:
        totals = _Totals(job)
        with _RasterWriter(job, files, stage, workers.threads) as rasters:
            writer_started = time.thread_time()
            for mapped in _map_blocks(job, workers, advance):
                rasters.write(mapped.prediction)
                totals.add(mapped)
            timings = {
                "blocks_s": time.perf_counter() - started,
                "writer_cpu_s": time.thread_time() - writer_started,
            }
            totals.require_imagery()
        _write_categories(stage(files.categories), job.model.classes)
        stage(files.preview).write_bytes(totals.preview())

        timings["total_s"] = time.perf_counter() - started
        summary = {
            **totals.summary(),
            **job.record(files),
            "layers": list(rasters.layers),
            "timings": {name: round(seconds, 3) for name, seconds in timings.items()},
        }
        stage(files.summary).write_text(json.dumps(summary, indent=2, allow_nan=False) + "\n")
        for stale in files.gis_sidecars(rasters.layers):
            stale.unlink(missing_ok=True)


def plan_blocks(picture: Grid, model: Grid, predictor: Predictor, by_rows: bool) -> list[list[Block]]:
    """Blocks of nearly equal size, in lanes that each run from the top down, row by row."""
    halo = predictor.halo_px
    alignment = predictor.alignment_px
    fineness = picture.height / model.height
    tallest = widest = min(BLOCK_PX - 2 * halo, _SOURCE_CORE_PX / fineness)
    if by_rows:
        tallest = min(tallest, _BAND_PX / picture.width / fineness - 2 * halo)
    rows = math.ceil(model.height / max(tallest, 2 * halo, alignment))
    columns = math.ceil(model.width / max(widest, 2 * halo, alignment))
    if rows * columns > 1 and rows * columns % 2:
        columns += 1  # so that no thread of a pair is left with the last block alone
    height = alignment * math.ceil(model.height / rows / alignment)
    width = alignment * math.ceil(model.width / columns / alignment)
    lane_count = 1 if by_rows else math.ceil(picture.width / _LANE_PX)
    return [
        [Block.of_core(predictor, picture, model, core) for core in model.tiles_under(lane, (height, width))]
        for lane in model.windows((model.height, width * math.ceil(columns / lane_count)))
    ]


def map_block(predictor: Predictor, picture: Picture, block: Block, preview: Grid) -> MappedBlock | None:
    """Classify one block, or return None if its core holds no imagery. Any thread or process may run it."""
    seen = block.read(picture)
    if not seen.pixels.valid[block.core_slices].any():
        return None
    prediction = predict_block(predictor, block, seen)

    window = window_on(preview, block.core, block.model_grid)
    thumbnail = np.empty((4, window.height, window.width), np.uint8)
    if thumbnail.size and prediction.species.size:
        size = window.width, window.height
        for band, plane in zip(thumbnail, seen.pixels.rgb[:, *block.core_slices], strict=False):
            cv2.resize(plane, size, band, interpolation=cv2.INTER_LINEAR)
        cv2.resize(prediction.species, size, thumbnail[3], interpolation=cv2.INTER_NEAREST)
    return MappedBlock(
        prediction, count_classes(prediction.species, predictor.class_count), thumbnail, window
    )


def _map_blocks(job: Job, workers: Workers, advance: Advance) -> Iterator[MappedBlock]:
    """The blocks that hold imagery, as they are finished."""
    picture = job.picture
    predictor = job.model.predictor
    model_grid = picture.at_resolution(job.model.gsd_m).grid
    lanes = plan_blocks(picture.grid, model_grid, predictor, picture.source.by_rows)
    preview = picture.grid.fitted(PREVIEW_PX)
    tasks = (
        partial(map_block, predictor, excerpt, block, preview)
        for lane in lanes
        for block, excerpt in zip(lane, picture.excerpts([block.source for block in lane]), strict=True)
    )
    for mapped in workers.run(tasks):
        advance(1 / sum(map(len, lanes)))
        if mapped:
            yield mapped


class _RasterWriter(ExitStack):
    """Writes the species raster, and a raster for each layer that the predictions name."""

    def __init__(self, job: Job, files: MapFiles, stage: Callable[[Path], Path], threads: int) -> None:
        super().__init__()
        self.layers: dict[str, Write] = {}
        self._classes = job.model.classes
        self._files = files
        self._stage = stage
        self._threads = threads
        self._write_species = self.enter_context(
            writing_raster(
                stage(files.species),
                job.picture.grid,
                nodata=NO_DATA,
                tags=job.tags(files),
                colours=job.model.colours,
                band_names=["species"],
                threads=threads,
            )
        )

    def write(self, prediction: WindowPrediction) -> None:
        self._write_species(prediction.species, prediction.block.window)
        for name, values in prediction.layers.items():
            if name not in self.layers:
                self.layers[name] = self._open_layer(name, values, prediction.cell_grid)
            self.layers[name](values, prediction.cells)

    def _open_layer(self, name: str, values: np.ndarray, grid: Grid) -> Write:
        band_count = len(values)
        writing = writing_raster(
            self._stage(self._files.layer(name)),
            grid,
            dtype=np.float32,
            count=band_count,
            nodata=np.nan,
            band_names=self._classes if band_count == len(self._classes) else [name] * band_count,
            threads=self._threads,
        )
        return self.enter_context(writing)


class _Totals:
    """What the summary and the preview gather from the blocks, so that nothing needs a second pass."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._preview_grid = job.picture.grid.fitted(PREVIEW_PX)
        self._thumbnail = np.full((4, *self._preview_grid.shape), NO_DATA, np.uint8)
        self._pixel_counts = np.zeros(len(job.model.classes), np.int64)
        self._cells = 0
        self._unfamiliar_cells = 0

    def add(self, mapped: MappedBlock) -> None:
        paste(mapped.thumbnail, mapped.thumbnail_window, self._thumbnail, self._preview_grid.whole)
        self._pixel_counts += mapped.pixel_counts
        unfamiliarity = mapped.prediction.unfamiliarity
        self._cells += int(np.count_nonzero(~np.isnan(unfamiliarity)))
        self._unfamiliar_cells += int(np.count_nonzero(is_unfamiliar(unfamiliarity)))

    def require_imagery(self) -> None:
        if not self._pixel_counts.any():
            raise ImageError(
                f"{self._job.picture} has no valid pixel: all of it is no data, transparent, or flat black "
                "or white. Check its export."
            )

    def summary(self) -> dict[str, Any]:
        grid = self._job.picture.grid
        return {
            "classes": class_areas(self._job.model.classes, self._pixel_counts, grid),
            "no_data_pixels": grid.width * grid.height - int(self._pixel_counts.sum()),
            "unfamiliar_share": self._unfamiliar_cells / self._cells,
        }

    def preview(self) -> bytes:
        job = self._job
        return preview_png(
            np.dstack(list(self._thumbnail[:3])),
            self._thumbnail[3],
            labels=[
                f"{name} ({_percent(area['share'])})" for name, area in self.summary()["classes"].items()
            ],
            colours=job.model.colours,
            title=", ".join(filter(None, [job.picture.name, job.site, job.date])),
            gsd_m=self._preview_grid.gsd_m,
            pixels_per_pixel=job.picture.grid.width / self._preview_grid.width,
        )


def _write_categories(path: Path, classes: Sequence[str]) -> None:
    """GDAL's sidecar of category names, which is where QGIS looks for them."""
    root = Element("PAMDataset")
    names = SubElement(SubElement(root, "PAMRasterBand", band="1"), "CategoryNames")
    for name in classes:
        SubElement(names, "Category").text = name
    indent(root)
    ElementTree(root).write(path, encoding="utf-8")


def _percent(share: float) -> str:
    return "under 0.01%" if 0 < share < 0.0001 else f"{100 * share:.3g}%"
