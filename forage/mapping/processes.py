"""Worker processes, for work that holds the GIL too long for threads to share it.

The standard library's pools import the user's script again in each worker, which a script without a guard
doesn't survive. These import only forage. A worker ends, leaving no hidden file, when its input closes, so
none outlives a job that is killed.
"""

import logging
import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from logging.handlers import QueueHandler
from queue import SimpleQueue
from typing import IO, Any, TypeVar

from forage.errors import ForageError
from forage.locks import exit_now
from forage.parallel import single_threaded_libraries, tune_process

Item = TypeVar("Item")
Value = TypeVar("Value")


class WorkerDied(ForageError):
    """The thread's next call gets a new one."""


@contextmanager
def in_processes(work: Callable[[Item], Value]) -> Iterator[Callable[[Item], Value]]:
    """Yield `work` as it runs in a process of each calling thread's own. It is pickled once a process."""
    workers: list[_Worker] = []
    own = threading.local()
    hiring = threading.Lock()
    is_over = False

    def call(item: Item) -> Value:
        if not hasattr(own, "worker"):
            with hiring:
                if is_over:
                    raise CancelledError
                workers.append(worker := _Worker())
            own.worker = worker
            worker.send(work)
        own.worker.send(item)
        try:
            return own.worker.result()
        except WorkerDied:
            del own.worker
            raise

    try:
        yield call
    finally:
        with hiring:
            is_over = True
        for worker in workers:
            worker.dismiss()
        for worker in workers:
            worker.wait()


class _Worker:
    def __init__(self) -> None:
        self._process: Any = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            start_new_session=True,  # Ctrl-C is for the parent to answer.
        )

    def send(self, message: object) -> None:
        with suppress(OSError, ValueError):  # Its death shows when the result is read.
            _send(message, self._process.stdin)

    def result(self) -> Any:
        while True:
            try:
                message = pickle.load(self._process.stdout)
            except (EOFError, pickle.UnpicklingError) as error:
                raise WorkerDied(
                    "its worker process died, perhaps for lack of memory. Run again, with more memory or "
                    "fewer --threads."
                ) from error
            if isinstance(message, BaseException):
                raise message
            if not isinstance(message, logging.LogRecord):
                return message
            if (logger := logging.getLogger(message.name)).isEnabledFor(message.levelno):
                logger.handle(message)

    def dismiss(self) -> None:
        with suppress(OSError):
            self._process.stdin.close()

    def wait(self) -> None:
        self._process.wait()
        self._process.stdout.close()


def serve() -> None:
    """A worker's life: it is sent a function and then items, and sends back notes and results."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    tune_process()
    results = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # so that nothing that a library prints spoils them
    inbox: SimpleQueue[Any] = SimpleQueue()
    outbox: SimpleQueue[Any] = SimpleQueue()
    logging.getLogger("forage").handlers = [QueueHandler(outbox)]

    def until_parent_goes(step: Callable[[], None]) -> None:
        try:
            while True:
                step()
        except (EOFError, OSError):
            pass
        except Exception:
            traceback.print_exc()
        exit_now(0)

    for step in (lambda: inbox.put(pickle.load(sys.stdin.buffer)), lambda: _send(outbox.get(), results)):
        threading.Thread(target=until_parent_goes, args=[step], daemon=True).start()
    work = inbox.get()
    with single_threaded_libraries():
        while True:
            try:
                outbox.put(work(inbox.get()))
            except Exception as error:
                error.add_note(traceback.format_exc())
                outbox.put(error)


def _send(message: object, pipe: IO[bytes]) -> None:
    pipe.write(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
    pipe.flush()
