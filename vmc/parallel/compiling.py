"""Ways to a run's first step that wait less for the compiler."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar, cast

import jax

Function = TypeVar("Function", bound=Callable[..., Any])


def jit_for_one_call(function: Function) -> Function:
    """Compile without optimising, which takes a third of the time. No other jit may hold it."""
    options = {"xla_backend_optimization_level": 0}
    return cast(Function, jax.jit(function, compiler_options=options))


class Call(NamedTuple):
    """A function under jit, with its arguments or their shapes."""

    function: Any
    arguments: tuple[Any, ...]

    def __call__(self) -> Any:
        return self.function(*self.arguments)

    @property
    def results(self) -> Any:
        """Their shapes."""
        return jax.eval_shape(self.function, *self.arguments)


def compile_side_by_side(calls: Iterable[Call]) -> None:
    """Compile on this rank's threads what it will call later. With one thread, do nothing."""
    if (n_threads := int(os.environ.get("PJRT_NPROC", 1))) == 1:
        return
    # Tracing holds Python's lock, and reads this thread's settings. Compiling does neither.
    with ThreadPoolExecutor(n_threads) as pool:
        compiling = [pool.submit(call.function.lower(*call.arguments).compile) for call in calls]
    for each in compiling:
        each.result()
