"""Functions in users' Python files, named as "file.py:function"."""

import inspect
import sys
import traceback
import types
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from vmc.errors import InputError, suggest

T = TypeVar("T")


def factory_path(factory: str) -> Path:
    """Return the file of a factory."""
    return Path(factory.rpartition(":")[0])


def call_factory(
    factory: str,
    source: str,
    arguments: Mapping[str, object],
    on_request: Mapping[str, Callable[[], object]],
) -> Any:
    """Run a file's source and call its function.

    The function gets `arguments`, and those of `on_request` that it has no default for.
    """
    path, name = factory_path(factory), factory.rpartition(":")[2]
    module = types.ModuleType(f"vmc_factory_{zlib.crc32(str(path).encode()):x}")
    module.__file__ = str(path)
    # Dataclasses, and so flax modules, look their module up by name.
    sys.modules[module.__name__] = module
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    _guarded(path, lambda: exec(compile(source, path, "exec", dont_inherit=True), vars(module)))
    function = getattr(module, name, None)
    if not callable(function):
        names = [key for key, value in vars(module).items() if callable(value)]
        raise InputError(f"{path}: there is no function '{name}'. {suggest(name, names)}")
    signature = inspect.signature(function)
    needed = [key for key, p in signature.parameters.items() if p.default is p.empty]
    arguments = {key: on_request[key]() for key in needed if key in on_request} | dict(arguments)
    try:
        signature.bind(**arguments)
    except TypeError as error:
        raise InputError(
            f"{path}: cannot call '{name}': {error}. Give its arguments in the table 'args'."
        ) from None
    return _guarded(path, lambda: function(**arguments))


def _guarded(path: Path, action: Callable[[], T]) -> T:
    try:
        return action()
    except SyntaxError as error:
        raise InputError(f"{error.filename}, line {error.lineno}: {error.msg}.") from error
    except (Exception, SystemExit) as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
        where = f"{path}, line {frames[-1].lineno}" if frames else path
        raise InputError(f"{where}: {type(error).__name__}: {str(error).strip()}") from error
