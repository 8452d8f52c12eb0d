"""From one picture to its files: blocks out to the workers, and their predictions into one writer."""

import json
import os
import time
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

import numpy as np

from forage import __version__
from forage.classes import NO_DATA
from forage.errors import ImageError
from forage.figures.previews import preview_png
from forage.geo.grid import paste
from forage.mapping.blocks import Grids, MappedBlock, map_block, plan_blocks
from forage.mapping.map_files import MapFiles
from forage.mapping.species_map import SpeciesMap, class_areas
from forage.models.model import Model
from forage.outputs import read_record, replacing_all
from forage.parallel import Runner
from forage.progress import Advance
from forage.raster.picture import Picture
from forage.raster.writer import writing_raster


@dataclass(frozen=True)
class Job:
    """`options` are the arguments with which the picture was opened."""

    picture: Picture
    options: dict[str, Any]
    model: Model
    site: str | None
    date: str | None

    @property
    def source(self) -> Path | None:
        return self.picture.path and absolute(self.picture.path)

    def keeping_flight_of(self, earlier: SpeciesMap) -> "Job":
        """With the site and date that this very picture was given before, where it now has none."""
        if earlier.source_fingerprint != self.picture.fingerprint:
            return self
        return replace(self, site=self.site or earlier.site, date=self.date or earlier.date)

    def record(self, files: MapFiles) -> dict[str, Any]:
        """The summary's account of where the map came from."""
        picture, grid, model = self.picture, self.picture.grid, self.model
        return {
            "site": self.site,
            "date": self.date,
            "input": {
                "path": self.source and str(self.source),
                "path_from_map": self._source_from(files),
                "fingerprint": picture.fingerprint,
                "revision": picture.revision,
                "width": grid.width,
                "height": grid.height,
                "crs": grid.crs and grid.crs.to_string(),
                "gsd_m": grid.gsd_m,
            },
            "model": {"path": model.path and str(absolute(model.path)), "sha256": model.digest},
            "settings": {
                **self.options,
                "full_scale": picture.full_scale,
                "mapped_at_gsd_m": picture.at_resolution(model.gsd_m).grid.gsd_m,
                "stride_px": model.predictor.stride_px,
            },
            "version": __version__,
        }

    def changes(self, files: MapFiles) -> list[str]:
        """Why the map in `files` isn't this job's finished result. Empty if it is."""
        old, new = read_record(files.summary), self.record(files)
        if not (old and all(path.is_file() for path in files.all)):
            return ["its map is unfinished"]
        deciding = {
            "the picture": [("input", key) for key in ("path_from_map", "fingerprint", "revision")],
            "the model": [("model", "sha256")],
            "a setting": [("settings", key) for key in self.options],
        }
        changed = [
            what
            for what, keys in deciding.items()
            if any(old.get(part, {}).get(key) != new[part][key] for part, key in keys)
        ]
        changed += [f"the {key}" for key in ("site", "date", "version") if old.get(key) != new[key]]
        return [f"{what} has changed" for what in changed]

    def tags(self, files: MapFiles) -> dict[str, str]:
        """What lets the species raster stand alone."""
        model = self.model
        tags = {
            "CLASS_NAMES": json.dumps(list(model.classes)),
            "SOURCE": self.source,
            "SOURCE_FROM_MAP": self._source_from(files),
            "SOURCE_FINGERPRINT": self.picture.fingerprint,
            "SOURCE_OPTIONS": json.dumps(self.options),
            "MODEL": model.path and absolute(model.path),
            "MODEL_SHA256": model.digest,
            "SITE": self.site,
            "DATE": self.date,
            "FALSE_ALARM_RATE": model.validation and json.dumps(model.validation.false_alarm_rate),
            "FOOTPRINTS": json.dumps([asdict(footprint) for footprint in model.footprints]),
            "FORAGE_VERSION": __version__,
        }
        return {name: str(value) for name, value in tags.items() if value}

    def _source_from(self, files: MapFiles) -> str | None:
        folder = files.folder.resolve()
        if self.source is None or self.source.drive != folder.drive:
            return None
        return Path(os.path.relpath(self.source, folder)).as_posix()


def absolute(path: Path) -> Path:
    """The path through real folders, keeping the file's own name even where it is a link."""
    return path.parent.resolve() / path.name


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
