"""`forage.map`: every input through the pipeline, several small ones or one large one at a time."""

import datetime as dt
import logging
import os
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from forage.errors import ForageError
from forage.mapping.batch import (
    Images,
    IncompleteBatch,
    Input,
    MapBatch,
    Outcome,
    find_inputs,
    is_one_picture,
)
from forage.mapping.pipeline import Job, make_map
from forage.mapping.placement import claim, subfolders
from forage.mapping.species_map import SpeciesMap, open_map
from forage.models.model import Model, load_model
from forage.outputs import needed
from forage.parallel import SMALL_PX, Runner, dask_runner, run_here, run_on, thread_count, thread_pool
from forage.progress import Advance, progress
from forage.raster.reader import Bands, open_picture

if TYPE_CHECKING:
    from distributed import Client

log = logging.getLogger(__name__)

Models = dict[Path | None, Model]
"""By the path that a flight names, or None for the default."""

UNFAMILIAR_WARNING_SHARE = 0.25


def map(
    images: Images,
    model: str | os.PathLike[str] | Model | None = None,
    output: str | os.PathLike[str] = "maps",
    *,
    threads: int | None = None,
    overwrite: bool = False,
    site: str | None = None,
    date: str | dt.date | None = None,
    bands: Bands = None,
    gsd_cm: float | None = None,
    full_scale: float | None = None,
    scheduler: "str | Client | None" = None,
) -> SpeciesMap | MapBatch:
    """Map the species in pictures.

    Parameters
    ----------
    images
        A picture (a path, an open rasterio dataset or an array), a folder, a pattern such as
        ``"flights/**/*.tif"``, a text file of paths, a sheet or DataFrame of flights, or a list of these.
    model
        A model or its file. Default: ``./model.forage``, then ``$FORAGE_MODEL``. A flight's own model wins.
    output
        The folder for the results.
    threads
        Default: the CPUs given to this job. The maps don't depend on it.
    overwrite
        Map again even where the map is up to date. Another picture's map is never replaced.
    site, date
        Recorded in the maps.
    bands
        Numbers of the red, green and blue bands. Default: as each file names them.
    gsd_cm
        Ground size of a pixel, for pictures without a CRS.
    full_scale
        The value that is white in 16-bit or float pictures. Default: the model's.
    scheduler
        The address of a Dask scheduler, or a client, whose workers then classify the blocks.

    Returns
    -------
    SpeciesMap or MapBatch
        A map for one picture. For anything that may hold several, a sequence of maps.

    Raises
    ------
    IncompleteBatch
        After the rest have been mapped, if some pictures of a batch failed. Its ``batch`` has the rest.
    """
    threads = thread_count(threads)
    inputs = find_inputs(images, site, date)
    options = {"bands": bands if bands is None or isinstance(bands, str) else ",".join(f"{n}" for n in bands)}
    models = _load_models(inputs, model)
    what = inputs[0] if len(inputs) == 1 else f"{len(inputs):,} pictures"
    with (
        nullcontext() if scheduler is None else dask_runner(scheduler) as cluster,
        progress(f"Mapping {what}", sum(_weight(each) for each in inputs)) as advance,
    ):
        run = _Run(needed(output), models, {**options, "gsd_cm": gsd_cm}, full_scale, overwrite, advance)
        batch = run.map_all(inputs, threads, cluster)

    _warn(batch, models)
    if is_one_picture(images):
        if error := batch.outcomes[0].error:
            raise error
        return batch[0]
    if batch.failures:
        raise IncompleteBatch(batch)
    return batch


@dataclass
class _Run:
    output: Path
    models: Models
    options: dict[str, Any]
    full_scale: float | None
    overwrite: bool
    advance: Advance
    stopped: threading.Event = field(default_factory=threading.Event)

    def map_all(self, inputs: list[Input], threads: int, cluster: Runner | None) -> MapBatch:
        places = list(zip(inputs, subfolders([each.path for each in inputs]), strict=True))
        with thread_pool(threads) as pool:
            try:
                early: list[Outcome | None] = [None] * len(places)
                if len(places) > 1:
                    alone = partial(self._try, cluster or run_here, 1, None if cluster else SMALL_PX)
                    early = list(pool.map(alone, *zip(*places, strict=True)))
                shared = cluster or partial(run_on, pool, lambda: threads)
                outcomes = [
                    outcome or self._try(shared, threads, None, *place)
                    for outcome, place in zip(early, places, strict=True)
                ]
                return MapBatch(tuple(filter(None, outcomes)))
            finally:
                self.stopped.set()

    def _try(
        self, run: Runner, threads: int, most_px: int | None, each: Input, subfolder: Path
    ) -> Outcome | None:
        """Map one input, or return None if it has more than `most_px` pixels."""
        done = 0.0

        def advance(share: float) -> None:
            nonlocal done
            if self.stopped.is_set():
                raise CancelledError
            done += share
            self.advance(share * _weight(each))

        try:
            job = self._job(each, threads)
            if most_px and job.picture.grid.width * job.picture.grid.height > most_px:
                return None
            outcome = Outcome(str(each), *self._map(job, subfolder, run, threads, advance))
        except (ForageError, OSError) as error:
            outcome = Outcome(str(each), "failed", error=error)
        advance(1 - done)
        return outcome

    def _job(self, each: Input, threads: int) -> Job:
        model = self.models[each.model]
        options = {**self.options, "full_scale": self.full_scale or model.full_scale or 255}
        picture = open_picture(each.source, **options, threads=threads)
        picture.at_resolution(model.gsd_m)  # refuses before any folder is made
        return Job(picture, options, model, each.site, each.date)

    def _map(
        self, job: Job, subfolder: Path, run: Runner, threads: int, advance: Advance
    ) -> tuple[str, SpeciesMap]:
        with claim(job, self.output, subfolder, self.overwrite, partial(advance, 0)) as files:
            if files.species.exists() and not self.overwrite:
                job = job.keeping_flight_of(open_map(files.species))
                if not (changes := job.changes(files)):
                    log.info("%s is up to date", files.species)
                    return "up to date", open_map(files.species)
                log.info("Mapping %s again: %s", job.picture, ", ".join(changes))
            make_map(job, files, run, threads, advance)
            return "mapped", open_map(files.species)


def _load_models(inputs: list[Input], default: str | os.PathLike[str] | Model | None) -> Models:
    models = {}
    for key in dict.fromkeys(each.model for each in inputs):
        models[key] = model = load_model(key or default)
        log.info("Model: %s (%s)", model.path or "in memory", ", ".join(model.classes[1:]))
    return models


def _weight(each: Input) -> int:
    """A stand-in for the work in an input, known without opening it."""
    return max(1, each.path.stat().st_size) if each.path and each.path.is_file() else 1


def _warn(batch: MapBatch, models: Models) -> None:
    def warn_about(fault: Callable[[SpeciesMap], bool], message: str) -> None:
        if names := [str(found.path) for found in batch.maps if fault(found)]:
            others = f" and {len(names) - 1:,} more" if len(names) > 1 else ""
            log.warning("%s%s: %s", names[0], others, message)

    sized = {model.digest for model in models.values() if model.gsd_m}
    warn_about(
        lambda found: found.model_digest in sized and not found.grid.gsd_m,
        "the picture has no ground size, so it was taken to have the model's. If it doesn't, pass --gsd-cm.",
    )
    warn_about(
        lambda found: found.summary["unfamiliar_share"] > UNFAMILIAR_WARNING_SHARE,
        f"over {UNFAMILIAR_WARNING_SHARE:.0%} of the picture is unlike the model's training data, so the map "
        "may be wrong there. See where in the .unfamiliarity.tif, label some of that ground and train again.",
    )
