"""Keeps a second job out of a run's folder, for as long as the first one lives."""

import fcntl
import itertools
import os
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path

from vmc.errors import InputError

NAME = ".lock"
_BEAT_SECONDS = 3.0
_DYING_SECONDS = 3.0


class FolderLock:
    """The kernel's lock, which dies with its process, and a heartbeat in the locked file.

    Cluster file systems are often mounted with locks that are off, or local to each host.
    There only the heartbeat tells a live owner from a dead one.
    """

    def __init__(self, folder: Path) -> None:
        self._path = folder / NAME
        self._owner = f"process {os.getpid()} on {socket.gethostname()}"
        self._released = threading.Event()
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666)
        except OSError as error:
            raise InputError(f"output: cannot write {error.filename}: {error.strerror}.") from None
        if not self._is_free():
            os.close(self._descriptor)
            raise InputError(
                f"output: another job is writing to {folder} ({self._last_owner() or 'starting'}). "
                "Wait for it or end it, or choose another folder."
            )
        self._heart = threading.Thread(target=self._beat, name="vmc lock", daemon=True)
        self._heart.start()

    def close(self) -> None:
        """Release the lock. The file stays: a job that has it open must not lock an orphan."""
        self._released.set()
        self._heart.join()
        with suppress(OSError):
            os.ftruncate(self._descriptor, 0)
        os.close(self._descriptor)

    def _is_free(self) -> bool:
        # The ranks of a job that was just killed take a moment to go.
        give_up = time.monotonic() + _DYING_SECONDS
        while True:
            try:
                fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if time.monotonic() > give_up:
                    return False
                time.sleep(0.1)
            except OSError:
                return self._is_silent()
            else:
                was_here = self._last_owner().endswith(f" on {socket.gethostname()}")
                return was_here or self._is_silent()

    def _last_owner(self) -> str:
        return self._path.read_text(errors="replace").partition("\n")[0]

    def _is_silent(self) -> bool:
        before = self._path.read_bytes()
        for _ in range(5 * bool(before)):
            time.sleep(_BEAT_SECONDS)
            if (now := self._path.read_bytes()) != before:
                return not now
        return True

    def _beat(self) -> None:
        for count in itertools.count():
            with suppress(OSError):  # A full disk is reported by those who write the output.
                os.pwrite(self._descriptor, f"{self._owner}\n{count}\n".encode(), 0)
                os.fsync(self._descriptor)
            if self._released.wait(_BEAT_SECONDS):
                return
