"""Ways to a run's first step that wait less for the compiler."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar, cast

import jax

from vmc.parallel.world import World

Function = TypeVar("Function", bound=Callable[..., Any])


def jit_for_one_call(function: Function) -> Function:
    """Compile without optimising, which takes under half the time. No other jit may hold it."""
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


def compile_side_by_side(calls: Iterable[Call], ranks: World) -> None:
    """Compile on a rank's threads what it will call later, unless any rank has only one.

    All ranks must call it, since tracing may divide them into groups.
    """
    # Under the mesh that NetKet sets for its thread, JAX would not find the programs again.
    own = int(os.environ.get("PJRT_NPROC", 1)) if jax.sharding.get_mesh().empty else 1
    if (n_threads := min(ranks.gather(own))) == 1:
        return
    # Tracing holds Python's lock, so it stays on this thread.
    with ThreadPoolExecutor(n_threads) as pool:
        lowered = (call.function.lower(*call.arguments) for call in calls)
        list(pool.map(jax.stages.Lowered.compile, lowered))
