"""Where work runs: the CPUs that are ours, a pool of threads, or a Dask cluster."""

import atexit
import ctypes
import gc
import logging
import math
import os
import platform
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from forage import __version__
from forage.errors import ForageError, UsageError
from forage.progress import progress

if TYPE_CHECKING:
    from distributed import Client

log = logging.getLogger(__name__)

_SCHEDULER_VARIABLES = ("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE", "NSLOTS")
_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")
_WAKE_S = 1
"""On Windows, an endless wait can't be interrupted."""
_REMINDER_S = 60
# From glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_M_ARENA_MAX = -8

Item = TypeVar("Item")
Value = TypeVar("Value")
Runner = Callable[[Iterable[Callable[[], Value]]], Iterator[Value]]
"""Runs tasks, taking only a few more than it can start, and yields their results in any order."""

SMALL_PX = 25_000_000
"""Pictures up to this size have too few blocks to share out, so in a batch they get a thread each."""


class Workers(NamedTuple):
    """What runs one picture's blocks, and the threads that writing it may use."""

    run: Runner
    threads: int


def available_cpus() -> int:
    """The CPUs given to this job: the least of its affinity, cgroup quota and SLURM or SGE allocation."""
    visible = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    allocated = [int(text) for name in _SCHEDULER_VARIABLES if (text := os.environ.get(name, "")).isdecimal()]
    return max(1, min([visible, *allocated, *_cgroup_quotas()]))


def thread_count(threads: int | None) -> int:
    """Check a ``threads`` argument, and fill in its default."""
    if threads is not None and threads < 1:
        raise UsageError(f"threads must be at least 1, not {threads}.")
    return threads or available_cpus()


@contextmanager
def single_threaded_libraries() -> Iterator[None]:
    """Keep BLAS, OpenMP and OpenCV to the calling thread, so that their pools don't fight ours."""
    import cv2
    from threadpoolctl import threadpool_limits

    before = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        with threadpool_limits(1):
            yield
    finally:
        cv2.setNumThreads(before)


def tune_process() -> None:
    """Settings for forage's own process, before it imports numpy. They save a tenth of a map's time."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make a million lasting objects, which the collector would walk again and again, and at exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if platform.libc_ver()[0] == "glibc":
        # Keep freed arrays for the next block, which would otherwise fault every page in afresh. Threads
        # share a few heaps, so that what one frees serves another.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, 256 * 2**20)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_ARENA_MAX, math.ceil(available_cpus() / 4))


def spare_memory_bytes() -> float:
    """What this job may use: half of the machine's, or less if SLURM or a container says so. 0 if unknown."""
    if not hasattr(os, "sysconf"):
        return 0
    limits = _cgroup_settings(("memory.limit_in_bytes",), ("memory.max",))
    return min(
        [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2, *(limit for (limit,) in limits)]
    )


def _cgroup_quotas() -> Iterator[int]:
    quotas = _cgroup_settings(("cpu.cfs_quota_us", "cpu.cfs_period_us"), ("cpu.max",))
    return (math.ceil(quota / period) for quota, period in quotas)


def _cgroup_settings(first_version: Sequence[str], second_version: Sequence[str]) -> Iterator[list[int]]:
    """The numbers in some files, wherever they are set: on this process's group, or any above it."""
    for line in _text(_MEMBERSHIP).splitlines():
        _, controllers, name = line.split(":", 2)
        group = Path(name.lstrip("/"))
        for level in (group, *group.parents):
            folder = _CGROUPS / controllers / level
            files = first_version if controllers else second_version
            words = " ".join(_text(folder / file) for file in files).split()
            if words and all(word.isdecimal() for word in words):
                yield list(map(int, words))


def _text(path: Path) -> str:
    return path.read_text() if os.access(path, os.R_OK) else ""


def run_here(tasks: Iterable[Callable[[], Value]]) -> Iterator[Value]:
    return (task() for task in tasks)


def run_on(
    executor: Executor, slots: Callable[[], int], tasks: Iterable[Callable[[], Value]]
) -> Iterator[Value]:
    """A `Runner` once `executor` and `slots`, the number of tasks that it can run at once, are bound."""
    pending: set[Future[Value]] = set()

    def next_result() -> Value:
        while not (done := wait(pending, _WAKE_S, FIRST_COMPLETED).done):
            slots()  # which may have something to say
        pending.remove(first := done.pop())
        return first.result()

    try:
        for task in tasks:
            pending.add(executor.submit(task))
            # One task waits its turn, so that no worker idles while a result is written.
            while len(pending) > slots():
                yield next_result()
        while pending:
            yield next_result()
    finally:
        for future in pending:
            future.cancel()


@contextmanager
def thread_pool(threads: int) -> Iterator[ThreadPoolExecutor]:
    """A pool that, when interrupted, drops its queue and doesn't wait for the tasks in hand."""
    with single_threaded_libraries():
        pool = ThreadPoolExecutor(threads, "forage")
        is_interrupted = False
        try:
            yield pool
        except KeyboardInterrupt:
            is_interrupted = True
            raise
        finally:
            pool.shutdown(wait=not is_interrupted, cancel_futures=True)


def in_threads(
    work: Callable[[Item], Value], items: Sequence[Item], threads: int, description: str
) -> list[Value]:
    """Do the work for each item, with progress. The results don't depend on the number of threads."""
    results = []
    with progress(description, len(items)) as advance, thread_pool(threads) as pool:
        for result in pool.map(work, items):
            results.append(result)
            advance(1)
    return results


@contextmanager
def dask_runner(scheduler: "str | Client") -> Iterator[Runner]:
    """Run on a scheduler's workers, however many there are at each moment. A client is left open."""
    try:
        import dask
        from distributed import Client, KilledWorker
    except ImportError as error:
        raise ForageError("--scheduler needs Dask. Install it: pip install 'dask[distributed]'") from error

    with ExitStack() as stack:
        try:
            client = scheduler
            if isinstance(client, str):
                client = stack.enter_context(Client(client, set_as_default=False))
        except (OSError, ValueError) as error:
            raise ForageError(f"No Dask scheduler at {scheduler}: {error}. Check the address.") from error
        # Blocks of strips, JPEG and PNG carry their pixels on purpose.
        stack.enter_context(dask.config.set({"distributed.admin.large-graph-warning-threshold": "1GB"}))
        executor = client.get_executor(pure=False)
        next_reminder = 0.0

        def slots() -> int:
            nonlocal next_reminder
            threads = sum(client.nthreads().values())
            if not threads and time.monotonic() >= next_reminder:
                next_reminder = time.monotonic() + _REMINDER_S
                log.warning(
                    "Waiting for Dask workers: the scheduler has none. Their jobs may be queued, or may have "
                    "run out of time. Start more, or stop with Ctrl-C."
                )
            return 2 * max(1, threads)

        def run(tasks: Iterable[Callable[[], Value]]) -> Iterator[Value]:
            checked = (partial(_in_version, __version__, task) for task in tasks)
            try:
                yield from run_on(executor, slots, checked)
            except KilledWorker as error:
                raise ForageError(
                    "Dask workers kept dying on one block. Give them at least 500 MB for each thread."
                ) from error
            except CancelledError as error:
                raise ForageError("The Dask scheduler dropped the work. Check it, and run again.") from error

        yield run


def _in_version(version: str, task: Callable[[], Value]) -> Value:
    if version != __version__:
        raise ForageError(f"A Dask worker has forage {__version__}, not {version}. Install the same on all.")
    return task()
