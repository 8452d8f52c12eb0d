"""Hidden files that belong to a running process: whose they are, locks, and leaving none behind.

A lock is a file that its holder keeps touching. Unlike ``flock``, that works across the nodes of any cluster.
"""

import logging
import math
import os
import secrets
import socket
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

from forage.errors import OutputError

log = logging.getLogger(__name__)

_HOST = f"{zlib.crc32(socket.gethostname().encode()):08x}"
_HEARTBEAT_S = 2
_SILENCE_S = 30
"""A lock that is seen to go untouched this long has lost its holder."""
_CLOCK_ERROR_S = 300
"""How far the clocks of two machines may differ."""
_POLL_S = 0.1

_cleanups: dict[str, Callable[[str], None]] = {}
uninterrupted = threading.RLock()
"""Held while files are renamed into place, which `exit_now` waits for."""


@contextmanager
def owning(cleanup: Callable[[str], None]) -> Iterator[str]:
    """Yield a token with which to sign hidden files. `cleanup` is given it at the end, or by `exit_now`."""
    token = f"{_HOST}-{os.getpid()}-{secrets.token_hex(3)}"
    _cleanups[token] = cleanup
    try:
        yield token
    finally:
        try:
            cleanup(token)
        finally:
            del _cleanups[token]


def exit_now(status: int) -> NoReturn:
    """End the process without waiting for its threads, leaving earlier results whole and no hidden file."""
    with uninterrupted:
        for token, cleanup in list(_cleanups.items()):
            with suppress(OSError):
                cleanup(token)
        os._exit(status)


def is_running(token: str) -> bool | None:
    """Whether a token's owner is still at work. None where that can't be told, as on another machine."""
    match token.split("-"):
        case [host, pid, _] if host == _HOST and pid == str(os.getpid()):
            return token in _cleanups
        case [host, pid, _] if host == _HOST and pid.isdecimal() and os.name == "posix":
            try:
                os.kill(int(pid), 0)  # which only asks
            except (ProcessLookupError, OverflowError):
                return False
            except PermissionError:
                pass
            return True
    return None


class Lock:
    """What `locked` yields. `is_inherited` says whether the last holder died, and may have left files."""

    def __init__(self, path: Path, token: str) -> None:
        self._path = path
        self._token = token
        self.is_inherited = False

    def require_held(self) -> None:
        """A process that is suspended stops touching its lock, and may wake to find it taken."""
        if _holder(self._path)[0] != self._token:
            raise OutputError(
                f"Another job took over {self._path.parent} while this one was paused. Run again."
            )


@contextmanager
def locked(
    path: Path, *, what: object = None, while_waiting: Callable[[], None] = lambda: None
) -> Iterator[Lock]:
    """Keep other threads, processes and machines that ask for the lock file `path` waiting.

    A wait is announced as being for `what`, if that is given. `while_waiting` is called often, and may raise.
    """

    def release(token: str) -> None:
        if _holder(path)[0] == token:
            _patiently_remove(path)

    def keep_touching() -> None:
        while not released.wait(_HEARTBEAT_S):
            with suppress(OSError):
                os.utime(path)

    released = threading.Event()
    with owning(release) as token:
        lock = Lock(path, token)
        seen = None
        seen_at = 0.0
        while not _create(path, token):
            holder, touched = now = _holder(path)
            if now != seen:
                seen = now
                seen_at = time.monotonic()
            is_silent = time.monotonic() - seen_at > _SILENCE_S or time.time() - touched > _CLOCK_ERROR_S
            if (is_silent or is_running(holder) is False) and _holder(path) == now:
                _patiently_remove(path)
                lock.is_inherited = True
            else:
                if what:
                    log.info("Waiting for another job, which is writing %s", what)
                    what = None
                while_waiting()
                time.sleep(_POLL_S)
        threading.Thread(target=keep_touching, daemon=True).start()
        try:
            yield lock
        finally:
            released.set()


def _create(path: Path, token: str) -> bool:
    try:
        file = path.open("x", encoding="ascii")
    except FileExistsError:
        return False
    try:
        with file:
            file.write(token)
    except OSError:
        path.unlink()
        raise
    return True


def _holder(path: Path) -> tuple[str, float]:
    """The token in a lock and when it was last touched, if there is one. Opening it renews NFS's cache."""
    try:
        with path.open(encoding="ascii", errors="replace") as file:
            return file.read(100), os.fstat(file.fileno()).st_mtime
    except (FileNotFoundError, NotADirectoryError):
        return "", math.inf


def _patiently_remove(path: Path) -> None:
    """Windows refuses for the moment in which a waiting job reads it."""
    for _ in range(10):
        with suppress(PermissionError):
            return path.unlink(missing_ok=True)
        time.sleep(_POLL_S)
    return path.unlink(missing_ok=True)
