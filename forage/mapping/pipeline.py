"""From one picture to its map's files: blocks out to the workers, and their predictions into one writer.

The blocks depend on the picture and the model, never on the number of threads, so the map doesn't either.
"""

import json
import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from forage.classes import NO_DATA, count_classes
from forage.errors import ImageError
from forage.geo.grid import Grid
from forage.mapping.bloom_file import writing_blooms
from forage.mapping.gis_legend import embed_legend, write_sidecar
from forage.mapping.job import Job
from forage.mapping.map_files import MapFiles
from forage.mapping.map_preview import MapPreview, PreviewPart
from forage.mapping.species_map import class_areas
from forage.models.base import Blooms, Predictor, is_unfamiliar
from forage.models.predict import Block, WindowPrediction, place_prediction
from forage.outputs import Stage
from forage.parallel import Workers
from forage.progress import Advance
from forage.raster.picture import Picture
from forage.raster.writer import Write, writing_raster

# Each halo is measured twice, so blocks are as large as memory allows.
BLOCK_PX = 2600
"""The side of a block with its halo, in the model's pixels."""
_SOURCE_CORE_PX = 4400
"""The side of a core in the picture's own pixels, where those are finer."""
_BAND_PX = 30_000_000
"""The pixels that one row of blocks may hold, where the file must be decoded a whole row at a time."""
_LANE_PX = 10_000
"""Blocks of one lane share decoded halos, which wait in memory for the next row."""


@dataclass(frozen=True)
class MappedBlock:
    """What a worker sends back."""

    prediction: WindowPrediction
    pixel_counts: NDArray[np.int64]
    preview: PreviewPart


def make_map(job: Job, files: MapFiles, stage: Stage, workers: Workers, advance: Advance) -> dict[str, Any]:
    """Stage all of a map's files, and return its summary. `advance` is given shares of the whole."""
    started = time.perf_counter()
    model = job.model
    totals = _Totals(job)
    preview = MapPreview(job.picture.grid)
    with ExitStack() as open_files:
        writer = _Writer(job, files, stage, open_files, workers.threads)
        writer_started = time.thread_time()
        for number, mapped in _map_blocks(job, workers, advance):
            writer.write(number, mapped.prediction if mapped else None)
            if mapped:
                totals.add(mapped)
                preview.add(mapped.preview)
        timings = {
            "blocks_s": time.perf_counter() - started,
            "writer_cpu_s": time.thread_time() - writer_started,
        }
        summary = totals.summary()

    last_tags = {"UNFAMILIAR_SHARE": str(summary["unfamiliar_share"])}
    embed_legend(stage(files.species), model.classes, model.colours, last_tags)
    write_sidecar(stage(files.categories), model.classes, model.colours)
    title = ", ".join(filter(None, [job.picture.name, job.site, job.date]))
    stage(files.preview).write_bytes(preview.png(title, summary["classes"], model.colours))

    timings["total_s"] = time.perf_counter() - started
    summary |= {
        **job.record(files),
        "layers": list(writer.layers),
        "model_record": model.to_dict(),
        "timings": {name: round(seconds, 3) for name, seconds in timings.items()},
    }
    stage(files.summary).write_text(json.dumps(summary, indent=2, allow_nan=False) + "\n")
    earlier = files.read_summary()
    for path in {*files.listed_in(earlier), files.blooms} - set(files.listed_in(summary)):
        stage.remove(path)
    for path in files.gis_sidecars(writer.layers):
        stage.remove(path)
    return summary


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


def map_block(predictor: Predictor, picture: Picture, block: Block) -> MappedBlock | None:
    """Classify one block, or return None if its core holds no imagery. Any thread or process may run it."""
    seen = block.read(picture)
    if not seen.pixels.valid[block.core_slices].any():
        return None
    prediction = predictor.predict(*seen.pixels, block.core_slices)
    placed = place_prediction(prediction, block, seen, predictor.stride_px)
    pixel_counts = count_classes(placed.species, predictor.class_count)
    preview = PreviewPart.cut(block, seen.pixels.rgb[:, *block.core_slices], prediction, pixel_counts)
    return MappedBlock(placed, pixel_counts, preview)


def _map_blocks(job: Job, workers: Workers, advance: Advance) -> Iterator[tuple[int, MappedBlock | None]]:
    """Each block as it is finished, with its number in the plan."""
    picture = job.picture
    predictor = job.model.predictor
    model_grid = picture.at_resolution(job.model.gsd_m).grid
    lanes = plan_blocks(picture.grid, model_grid, predictor, picture.source.by_rows)
    tasks = (
        partial(map_block, predictor, excerpt, block)
        for lane in lanes
        for block, excerpt in zip(lane, picture.excerpts([block.source for block in lane]), strict=True)
    )
    for numbered in workers.run(partial(_numbered, number, task) for number, task in enumerate(tasks)):
        advance(1 / sum(map(len, lanes)))
        yield numbered


def _numbered(number: int, task: Callable[[], MappedBlock | None]) -> tuple[int, MappedBlock | None]:
    return number, task()


class _Writer:
    """Streams predictions into the species raster, a raster for each layer that they name, and the blooms."""

    def __init__(self, job: Job, files: MapFiles, stage: Stage, open_files: ExitStack, threads: int) -> None:
        self.layers: dict[str, Write] = {}
        self._classes = job.model.classes
        self._files = files
        self._stage = stage
        self._open_files = open_files
        self._threads = threads
        species = writing_raster(
            stage(files.species),
            job.picture.grid,
            nodata=NO_DATA,
            tags=job.tags(files),
            colours=job.model.colours,
            band_names=["species"],
            threads=threads,
        )
        self._write_species = open_files.enter_context(species)
        self._write_blooms = None
        if job.model.counted:
            blooms = writing_blooms(stage(files.blooms), job.picture.grid, self._classes)
            self._write_blooms = open_files.enter_context(blooms)
        self._waiting_blooms: dict[int, Blooms] = {}
        self._next_number = 0

    def write(self, number: int, prediction: WindowPrediction | None) -> None:
        """Blocks may come in any order, but all must come: one without imagery as None."""
        if prediction:
            self._write_species(prediction.species, prediction.block.window)
            for name, values in prediction.layers.items():
                if name not in self.layers:
                    self.layers[name] = self._open_layer(name, len(values), prediction.cell_grid)
                self.layers[name](values, prediction.cells)
        if self._write_blooms:
            # Blooms wait for those of earlier blocks, so that their order doesn't depend on the threads.
            self._waiting_blooms[number] = prediction.blooms if prediction else Blooms.none()
            while self._next_number in self._waiting_blooms:
                self._write_blooms(self._waiting_blooms.pop(self._next_number))
                self._next_number += 1

    def _open_layer(self, name: str, band_count: int, grid: Grid) -> Write:
        writing = writing_raster(
            self._stage(self._files.layer(name)),
            grid,
            dtype=np.float32,
            count=band_count,
            nodata=np.nan,
            band_names=self._classes
            if band_count == len(self._classes)
            else [name for _ in range(band_count)],
            threads=self._threads,
        )
        return self._open_files.enter_context(writing)


class _Totals:
    """The summary's figures, gathered from the blocks so that nothing needs a second pass."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._pixel_counts = np.zeros(len(job.model.classes), np.int64)
        self._bloom_counts = np.zeros(len(job.model.classes), np.int64)
        self._cells = 0
        self._unfamiliar_cells = 0

    def add(self, mapped: MappedBlock) -> None:
        self._pixel_counts += mapped.pixel_counts
        self._bloom_counts += np.bincount(mapped.prediction.blooms.codes, minlength=len(self._bloom_counts))
        unfamiliarity = mapped.prediction.unfamiliarity
        self._cells += int(np.count_nonzero(~np.isnan(unfamiliarity)))
        self._unfamiliar_cells += int(np.count_nonzero(is_unfamiliar(unfamiliarity)))

    def summary(self) -> dict[str, Any]:
        picture = self._job.picture
        model = self._job.model
        if not self._pixel_counts.any():
            raise ImageError(
                f"{picture} has no valid pixel: all of it is no data, transparent, or flat black or white. "
                "Check its export."
            )
        counts = {name: int(self._bloom_counts[model.classes.index(name)]) for name in model.counted}
        return {
            "classes": class_areas(model.classes, self._pixel_counts, picture.grid, counts),
            "no_data_pixels": picture.grid.width * picture.grid.height - int(self._pixel_counts.sum()),
            "unfamiliar_share": self._unfamiliar_cells / self._cells,
        }
