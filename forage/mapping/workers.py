"""Where blocks run: in this thread, on a pool of threads, or on a Dask cluster."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from forage import __version__
from forage.errors import ForageError
from forage.machine import single_threaded_libraries
from forage.progress import progress

if TYPE_CHECKING:
    from distributed import Client

Item = TypeVar("Item")
Answer = TypeVar("Answer")
Runner = Callable[[Iterable[Callable[[], Answer]]], Iterator[Answer]]
"""Runs tasks, taking only a few more than it can start, and yields their answers in any order."""

SMALL_PX = 25_000_000
"""Pictures up to this size have too few blocks to share out, so in a batch they get a thread each."""


def run_here(tasks: Iterable[Callable[[], Answer]]) -> Iterator[Answer]:
    return (task() for task in tasks)


def run_on(
    executor: Executor, slots: Callable[[], int], tasks: Iterable[Callable[[], Answer]]
) -> Iterator[Answer]:
    pending: set[Future[Answer]] = set()

    def next_answer() -> Answer:
        done = wait(pending, return_when=FIRST_COMPLETED).done.pop()
        pending.remove(done)
        return done.result()

    try:
        for task in tasks:
            pending.add(executor.submit(task))
            # One task waits its turn, so that no worker idles while an answer is written.
            while len(pending) > slots():
                yield next_answer()
        while pending:
            yield next_answer()
    finally:
        for future in pending:
            future.cancel()


@contextmanager
def thread_pool(threads: int) -> Iterator[ThreadPoolExecutor]:
    """A pool that drops its queue when interrupted."""
    with single_threaded_libraries():
        pool = ThreadPoolExecutor(threads, "forage")
        try:
            yield pool
        finally:
            pool.shutdown(cancel_futures=True)


def in_threads(
    work: Callable[[Item], Answer], items: Sequence[Item], threads: int, description: str
) -> list[Answer]:
    """Do the work for each item, with progress. The answers don't depend on the number of threads."""
    answers = []
    with progress(description, len(items)) as advance, thread_pool(threads) as pool:
        for answer in pool.map(work, items):
            answers.append(answer)
            advance(1)
    return answers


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

        def run(tasks: Iterable[Callable[[], Answer]]) -> Iterator[Answer]:
            checked = (partial(_in_version, __version__, task) for task in tasks)
            try:
                yield from run_on(executor, lambda: 2 * max(1, sum(client.nthreads().values())), checked)
            except KilledWorker as error:
                raise ForageError(
                    "Dask workers kept dying on one block. Give them at least 500 MB for each thread."
                ) from error
            except CancelledError as error:
                raise ForageError("The Dask scheduler dropped the work. Check it, and run again.") from error

        yield run


def _in_version(version: str, task: Callable[[], Answer]) -> Answer:
    if version != __version__:
        raise ForageError(f"A Dask worker has forage {__version__}, not {version}. Install the same on all.")
    return task()
