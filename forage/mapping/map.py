"""`forage.map`: every input through the pipeline, several small ones or one large one at a time."""

import datetime as dt
import logging
import operator
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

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
from forage.mapping.job import Job, Place, claim
from forage.mapping.outdated import EarlierMaps
from forage.mapping.pipeline import make_map
from forage.mapping.processes import WorkerDied, in_processes
from forage.mapping.species_map import UNFAMILIAR_WARNING_SHARE, SpeciesMap, open_map
from forage.models.model import Model, load_model
from forage.outputs import needed, staging
from forage.parallel import (
    SMALL_PX,
    Runner,
    Workers,
    dask_runner,
    run_here,
    run_on,
    spare_memory_bytes,
    thread_count,
    thread_pool,
)
from forage.progress import Advance, progress
from forage.raster.reader import Bands, PictureOptions

if TYPE_CHECKING:
    from distributed import Client

log = logging.getLogger(__name__)

Models = dict[Path | None, Model]
"""By the path that a flight names, or None for the default."""

_PICTURES_PER_PROCESS = 20
_PROCESS_MOSAIC_PX = 200_000_000
"""Less than these doesn't repay the processes' start."""
_THREADS_SHARING_A_GIL = 8
"""A block holds it for about a tenth of its time. Processes don't wait, but each decodes its own halos."""
_PROCESS_BYTES = 450e6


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
        Recorded in the maps. Default: those of the picture's earlier map, or a drone photo's own date.
    bands
        Numbers of the red, green and blue bands. Default: as each file names them.
    gsd_cm
        The pixel size, for pictures without a CRS.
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
    models = _load_models(inputs, model)
    options = PictureOptions(bands, gsd_cm, full_scale)
    output = needed(output)

    what = inputs[0] if len(inputs) == 1 else f"{len(inputs):,} pictures"
    with (
        nullcontext() if scheduler is None else dask_runner(scheduler) as cluster,
        progress(f"Mapping {what}", sum(each.weight for each in inputs)) as advance,
    ):
        mapper = _Mapper(output, EarlierMaps(output), models, options, overwrite)
        batch = _map_all(mapper, inputs, threads, cluster, advance)
    _warn_of_doubtful_maps(batch, models)

    if is_one_picture(images):
        return batch.outcomes[0].result()
    if batch.failures:
        raise IncompleteBatch(batch)
    return batch


def _map_all(
    mapper: "_Mapper", inputs: list[Input], threads: int, cluster: Runner | None, advance: Advance
) -> MapBatch:
    """First the small pictures, a core each. Then the large ones in turn, each on all the cores."""
    stopped = threading.Event()

    def advance_unless_stopped(amount: float) -> None:
        if stopped.is_set():
            raise CancelledError
        advance(amount)

    outcomes: dict[Input, Outcome | None] = {}
    with thread_pool(threads) as pool, in_processes(operator.call) as elsewhere:
        in_threads: Runner = partial(run_on, pool, lambda: threads)

        def together(job: Job) -> Workers:
            if cluster or not _blocks_suit_processes(job, threads):
                return Workers(cluster or in_threads, threads)
            return Workers(lambda tasks: in_threads(partial(elsewhere, task) for task in tasks), threads)

        try:
            if len(inputs) > 1:
                with _mapping_alone(mapper, inputs, threads, cluster, advance_unless_stopped) as attempt:
                    outcomes.update(zip(inputs, pool.map(attempt, inputs), strict=True))
            for each in inputs:
                outcomes[each] = outcomes.get(each) or mapper.attempt(each, together, advance_unless_stopped)
        finally:
            stopped.set()
            retired = {path for outcome in filter(None, outcomes.values()) for path in outcome.retired}
            mapper.earlier_maps.mark_outdated_results(retired)
    return MapBatch(tuple(filter(None, outcomes.values())))


@contextmanager
def _mapping_alone(
    mapper: "_Mapper", inputs: list[Input], threads: int, cluster: Runner | None, advance: Advance
) -> Iterator[Callable[[Input], Outcome | None]]:
    """Yield what maps a picture on one core, or gives None for one that is too large for that."""
    if cluster:
        # The threads only write, so each can take a picture of any size.
        yield partial(mapper.attempt, workers_for=lambda _: Workers(cluster, 1), advance=advance)
    elif not _pictures_suit_processes(inputs, threads):
        yield partial(mapper.attempt, workers_for=_alone_if_small, advance=advance)
    else:
        with in_processes(partial(mapper.attempt, workers_for=_alone_if_small)) as elsewhere:

            def attempt(each: Input) -> Outcome | None:
                try:
                    outcome = elsewhere(each)
                except WorkerDied as error:
                    outcome = Outcome(str(each), "failed", error=error)
                advance(each.weight if outcome else 0)
                return outcome

            yield attempt


def _alone_if_small(job: Job) -> Workers | None:
    return Workers(run_here, 1) if job.picture.grid.width * job.picture.grid.height <= SMALL_PX else None


def _pictures_suit_processes(inputs: list[Input], threads: int) -> bool:
    """Opening, drawing and writing are much of a small picture's time, and threads take turns at them."""
    return (
        1 < threads <= len(inputs) / _PICTURES_PER_PROCESS
        and all(isinstance(each.source, Path) for each in inputs)
        and _has_room_for_processes(threads)
    )


def _blocks_suit_processes(job: Job, threads: int) -> bool:
    """Only where each can decode its own blocks. A costly model spends next to no time in Python."""
    picture = job.picture
    return (
        threads > _THREADS_SHARING_A_GIL
        and picture.grid.width * picture.grid.height >= _PROCESS_MOSAIC_PX
        and picture.path is not None
        and not picture.source.by_rows
        and job.model.predictor.relative_cost == 1
        and _has_room_for_processes(threads)
    )


def _has_room_for_processes(count: int) -> bool:
    """Windows, whose memory is unknown here, keeps to threads. A worker there can deadlock on a DLL."""
    return (count + 1) * _PROCESS_BYTES <= spare_memory_bytes()


@dataclass(frozen=True)
class _Mapper:
    """What the pictures of one call have in common."""

    output: Path
    earlier_maps: EarlierMaps
    models: Models
    options: PictureOptions
    overwrite: bool

    def attempt(
        self, each: Input, workers_for: Callable[[Job], Workers | None], advance: Advance = lambda _: None
    ) -> Outcome | None:
        """Map one input, or return None if there are no workers for it. A failure is an outcome too."""
        done = 0.0

        def advance_by_share(share: float) -> None:
            nonlocal done
            done += share
            advance(share * each.weight)

        try:
            job = self._open(each)
            if not (workers := workers_for(job)):
                return None
            still_wanted = partial(advance, 0)
            with claim(job, self.output, each.subfolder, self.overwrite, still_wanted) as place:
                status, retired = self._bring_up_to_date(job, place, workers, advance_by_share)
                outcome = Outcome(str(each), status, open_map(place.files.species), retired=retired)
        except (ForageError, OSError) as error:
            outcome = Outcome(str(each), "failed", error=error)
        advance_by_share(1 - done)
        return outcome

    def _open(self, each: Input) -> Job:
        model = self.models[each.model]
        options = self.options.for_model(model.full_scale)
        picture = options.open(each.source)
        picture.at_resolution(model.gsd_m)  # refuses before any folder is made
        return Job(picture, options, model, each.site, each.date, each.model_from_sheet)

    def _bring_up_to_date(
        self, job: Job, place: Place, workers: Workers, advance: Advance
    ) -> tuple[str, tuple[Path, ...]]:
        """Return the map's status, and the earlier maps whose results no longer hold."""
        files, earlier, lock = place
        orphans = self.earlier_maps.orphans_of(job.picture, files)
        retired = [orphan.files.species for orphan in orphans]
        recorded = {} if earlier else files.read_summary()  # It outlives a raster that was deleted.
        if recorded.get("input", {}).get("fingerprint") == job.picture.fingerprint:
            job = replace(job, site=job.site or recorded.get("site"), date=job.date or recorded.get("date"))
        job = job.keeping_flight_of(earlier, *orphans)
        changes = job.changes(files) if earlier and not self.overwrite else None
        if changes == []:
            log.info("%s is up to date", files.species)
        else:
            if changes:
                log.info("Mapping %s again: %s", job.picture, ", ".join(changes))
            with staging(files.summary, is_clear=True) as stage:
                summary = make_map(job, files, stage, workers, advance)
                lock.require_held()
                if self.earlier_maps.retire(files, earlier, summary):
                    retired.append(files.species)
        for orphan in orphans:
            self.earlier_maps.retire_orphan(orphan, files)
        return "up to date" if changes == [] else "mapped", tuple(path.resolve() for path in retired)


def _load_models(inputs: list[Input], default: str | os.PathLike[str] | Model | None) -> Models:
    models = {}
    for key in dict.fromkeys(each.model for each in inputs):
        models[key] = model = load_model(key or default)
        log.info("Model: %s (%s)", model.path or "in memory", ", ".join(model.classes[1:]))
    return models


def _warn_of_doubtful_maps(batch: MapBatch, models: Models) -> None:
    def warn_about(fault: Callable[[SpeciesMap], bool], message: str) -> None:
        if names := [str(found.path) for found in batch.maps if fault(found)]:
            others = f" and {len(names) - 1:,} more" if len(names) > 1 else ""
            log.warning("%s%s: %s", names[0], others, message)

    if photos := sum(found.grid.is_approximate for found in batch.maps):
        log.info(
            "%s placed by the drone's own GPS, to within metres. Unless --gsd-cm is given, the pixel size is "
            "that for land level with the take-off point.",
            "The photo is" if photos == 1 else f"{photos:,} photos are",
        )
    sized = {model.digest for model in models.values() if model.gsd_m}
    warn_about(
        lambda found: found.model_digest in sized and not found.grid.gsd_m,
        "the picture has no pixel size, so it was taken to have the model's. If it doesn't, pass --gsd-cm.",
    )
    warn_about(
        lambda found: (found.unfamiliar_share or 0) > UNFAMILIAR_WARNING_SHARE,
        f"over {UNFAMILIAR_WARNING_SHARE:.0%} of the picture is unlike the model's training data, so the map "
        "may be wrong there. See where in the .unfamiliarity.tif, label some of that area and train again.",
    )
