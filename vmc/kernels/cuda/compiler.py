"""Compiles the CUDA sources to PTX with NVRTC, which comes with JAX: users need no toolkit."""

import functools
import re
import warnings
from pathlib import Path
from typing import Any, NamedTuple

SOURCES = Path(__file__).parent

# A driver refuses PTX that claims to be newer than itself, and pip installs the newest NVRTC.
# The kernels use no instruction beyond this version, which the tests hold with ptxas.
_PTX_VERSION = "7.0"


class BuildError(RuntimeError):
    """A program does not compile, or there is no compiler."""


class Program(NamedTuple):
    """A source file, for one size of its model. It holds that model's kernels."""

    model: str
    """The file's name, without `.cu`."""
    constants: tuple[tuple[str, int], ...]
    """The names and values of the macros that the source expects."""
    architecture: int = 70
    """The oldest that runs it; 70 is Volta. The driver translates its PTX to any later card."""

    @property
    def path(self) -> Path:
        """Where the source is."""
        return SOURCES / f"{self.model}.cu"

    @property
    def options(self) -> list[str]:
        """What a C++ compiler must be told."""
        macros = [f"-D{name}={value}" for name, value in self.constants]
        return ["-std=c++17", f"-I{SOURCES}", *macros]


@functools.cache
def ptx(program: Program) -> str:
    """Return the program as PTX, which serves every card."""
    try:
        from cuda.bindings import nvrtc

        with warnings.catch_warnings():
            # The loader warns that a wheel's file name lacks the minor version, and works.
            warnings.filterwarnings("ignore", "Cannot determine the NVRTC version")
            architectures = _result(nvrtc.nvrtcGetSupportedArchs())
    except (ImportError, RuntimeError, OSError) as error:
        raise BuildError(f"NVRTC cannot be loaded ({str(error).splitlines()[0]})") from None
    oldest = min(number for number in architectures if number >= program.architecture)
    options = [option.encode() for option in (f"-arch=compute_{oldest}", *program.options)]
    source, name = program.path.read_bytes(), program.path.name.encode()
    handle = _result(nvrtc.nvrtcCreateProgram(source, name, 0, [], []))
    try:
        (status,) = nvrtc.nvrtcCompileProgram(handle, len(options), options)
        if status:
            log = _text(handle, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
            raise BuildError(log.strip().splitlines()[0])
        text = _text(handle, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
    finally:
        nvrtc.nvrtcDestroyProgram(handle)
    return re.sub(r"^\.version .*", f".version {_PTX_VERSION}", text, count=1, flags=re.MULTILINE)


def count_parameters(program: Program, kernel: str) -> int:
    """Return how many buffers a compiled kernel takes."""
    entry = re.search(rf"\.entry {kernel}\(([^)]*)\)", ptx(program))
    if entry is None:
        raise BuildError(f"{program.path.name} has no kernel {kernel}")
    return entry[1].count(".param")


def _result(returned: tuple[Any, Any]) -> Any:
    status, value = returned
    if status:
        raise BuildError(f"NVRTC failed with {status!r}")
    return value


def _text(handle: Any, get_size: Any, get_text: Any) -> str:
    buffer = bytearray(_result(get_size(handle)))
    get_text(handle, buffer)
    return buffer.rstrip(b"\0").decode(errors="replace")
