"""run.log: what the run says, and what users' code prints, with times."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from vmc.io.files import writing


class RunLog:
    """Holds its lines back until `open`, because a run that is refused must write nothing."""

    def __init__(self) -> None:
        self.screen = sys.stdout
        """Standard output, past the log."""
        self._file: BinaryIO | None = None
        self._waiting: list[bytes] = []

    def open(self, path: Path) -> None:
        """Append to this file from now on."""
        with writing(path):
            self._file = path.open("ab", buffering=0)
            self._file.write(b"".join(self._waiting))

    def write(self, text: str) -> None:
        """Log a line without printing it."""
        line = f"{time.strftime('%Y-%m-%d %H:%M:%S')}  {text}\n".encode(errors="replace")
        if self._file is None:
            self._waiting.append(line)
            return
        # A full disk must not raise inside a user's `print`. The next checkpoint reports it.
        with suppress(OSError, ValueError):
            self._file.write(line)

    def say(self, text: str) -> None:
        """Print a line, which `capturing` logs."""
        # A run outlives a closed pipe, or a batch log on a full disk.
        with suppress(OSError):
            print(text, flush=True)

    @contextmanager
    def capturing(self) -> Iterator[None]:
        """Copy all that Python prints within the block into the log."""
        out: Any = _Tee(sys.stdout, self.write)
        err: Any = _Tee(sys.stderr, self.write)
        try:
            with redirect_stdout(out), redirect_stderr(err):
                yield
        finally:
            for rest in filter(None, (out.unfinished, err.unfinished)):
                self.write(rest)

    def close(self) -> None:
        """Close the file."""
        if self._file is not None:
            self._file.close()


class _Tee:
    def __init__(self, stream: TextIO, log: Callable[[str], None]) -> None:
        self._stream, self._log, self.unfinished = stream, log, ""

    def write(self, text: str) -> int:
        *lines, self.unfinished = (self.unfinished + text).split("\n")
        for line in lines:
            self._log(line)
        return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
