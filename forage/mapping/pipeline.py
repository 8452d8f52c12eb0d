"""From one picture to its files: blocks out to the workers, and their answers into one writer."""

import json
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

import numpy as np

from forage.classes import NO_DATA
from forage.errors import ImageError
from forage.figures.preview import preview_png
from forage.imagery import paste, writing_raster
from forage.mapping.blocks import Grids, MappedBlock, map_block, plan_blocks
from forage.mapping.files import MapFiles
from forage.mapping.job import Job
from forage.mapping.species_map import class_areas
from forage.mapping.workers import Runner
from forage.outputs import replacing_all
from forage.progress import Advance


@dataclass
class _Totals:
    """What is gathered from the blocks, so that nothing needs a second pass."""

    preview: np.ndarray
    pixel_counts: np.ndarray
    cells: int = 0
    unfamiliar_cells: int = 0


def make_map(job: Job, files: MapFiles, run: Runner, threads: int, advance: Advance) -> None:
    """Write all of a map's files, or leave those that were there. `advance` is given shares of the whole."""
    started, timings = time.perf_counter(), dict[str, float]()
    picture, model = job.picture, job.model
    grids = Grids.of(picture, model.gsd_m, model.predictor.stride_px)
    lanes = plan_blocks(grids, model.predictor, picture.source.by_rows)
    tasks = (
        partial(map_block, model.predictor, excerpt, block)
        for lane in lanes
        for block, excerpt in zip(lane, picture.excerpts([block.source for block in lane]), strict=True)
    )

    def answers() -> Iterable[MappedBlock]:
        wall, cpu = time.perf_counter(), time.thread_time()
        for answer in run(tasks):
            advance(1 / sum(map(len, lanes)))
            if answer:
                yield answer
        timings.update(blocks_s=time.perf_counter() - wall, writer_cpu_s=time.thread_time() - cpu)

    with replacing_all(files.all) as (species, categories, probability, unfamiliarity, preview, summary):
        totals = _write_rasters(job, files, grids, answers(), (species, probability, unfamiliarity), threads)
        areas = class_areas(model.classes, totals.pixel_counts, picture.grid)
        _write_categories(categories, model.classes)
        preview.write_bytes(_preview(job, grids, totals.preview, areas))
        timings["total_s"] = time.perf_counter() - started
        pixels = picture.grid.width * picture.grid.height
        document = {
            "classes": areas,
            "no_data_pixels": pixels - int(totals.pixel_counts.sum()),
            "unfamiliar_share": totals.unfamiliar_cells / totals.cells,
            **job.record(files),
            "timings": {name: round(seconds, 3) for name, seconds in timings.items()},
        }
        summary.write_text(json.dumps(document, indent=2, allow_nan=False) + "\n")
        for stale in files.gis_sidecars:
            stale.unlink(missing_ok=True)


def _write_rasters(
    job: Job,
    files: MapFiles,
    grids: Grids,
    answers: Iterable[MappedBlock],
    paths: Sequence[Path],
    threads: int,
) -> _Totals:
    classes = job.model.classes
    totals = _Totals(np.full((4, *grids.preview.shape), NO_DATA, np.uint8), np.zeros(len(classes), np.int64))
    layer = partial(writing_raster, grid=grids.cells, dtype=np.float32, nodata=np.nan, threads=threads)
    with (
        writing_raster(
            paths[0], grids.picture, nodata=NO_DATA, tags=job.tags(files), colours=job.model.colours,
            band_names=["species"], threads=threads,
        ) as write_species,
        layer(paths[1], count=len(classes), band_names=classes) as write_probability,
        layer(paths[2], band_names=["unfamiliarity"]) as write_unfamiliarity,
    ):  # fmt: skip
        for answer in answers:
            write_species(*answer.species)
            write_probability(*answer.probability)
            write_unfamiliarity(*answer.unfamiliarity)
            paste(*answer.preview, totals.preview, grids.preview.whole)
            totals.pixel_counts += answer.pixel_counts
            totals.cells += int(np.count_nonzero(~np.isnan(answer.unfamiliarity.values)))
            totals.unfamiliar_cells += int(np.count_nonzero(answer.unfamiliarity.values > 1))
        if not totals.pixel_counts.any():
            raise ImageError(
                f"{job.picture} has no valid pixel: all of it is no data, transparent, or flat black or "
                "white. Check its export."
            )
    return totals


def _write_categories(path: Path, classes: Sequence[str]) -> None:
    """GDAL's sidecar of category names, which is where QGIS looks for them."""
    root = Element("PAMDataset")
    names = SubElement(SubElement(root, "PAMRasterBand", band="1"), "CategoryNames")
    for name in classes:
        SubElement(names, "Category").text = name
    indent(root)
    ElementTree(root).write(path, encoding="utf-8")


def _preview(job: Job, grids: Grids, bands: np.ndarray, areas: dict[str, dict]) -> bytes:
    return preview_png(
        np.dstack(list(bands[:3])),
        bands[3],
        [f"{name} ({_percent(area['share'])})" for name, area in areas.items()],
        job.model.colours,
        ", ".join(filter(None, [job.picture.name, job.site, job.date])),
        grids.preview.gsd_m,
        grids.picture.width / grids.preview.width,
    )


def _percent(share: float) -> str:
    return "under 0.01%" if 0 < share < 0.0001 else f"{100 * share:.3g}%"
