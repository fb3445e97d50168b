"""Keeps a script one job where NetKet builds a plain state, which each rank would seed itself."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import netket as nk

from vmc.netket import private
from vmc.netket.private import AbstractDriver
from vmc.netket.states import MCState, adopt
from vmc.parallel.communicator import PyTree
from vmc.parallel.world import world


def _adopting(apply_operator: Callable[..., PyTree]) -> Callable[..., PyTree]:
    @functools.wraps(apply_operator)
    def wrapped(
        operator: nk.operator.AbstractOperator, vstate: nk.vqs.MCState, **options: object
    ) -> Any:
        found = apply_operator(operator, vstate, **options)
        return adopt(found) if isinstance(vstate, MCState) else found

    return wrapped


def _warning(run: Callable[..., PyTree]) -> Callable[..., PyTree]:
    @functools.wraps(run)
    def wrapped(driver: AbstractDriver, *arguments: object, **options: object) -> Any:
        if isinstance(driver.state, nk.vqs.MCState) and not isinstance(driver.state, MCState):
            warnings.warn(
                "This driver has a plain NetKet state, so each rank trains a copy of its own. "
                "Build it as vmc.netket.MCState, or pass it through vmc.netket.adopt.",
                stacklevel=2,
            )
        return run(driver, *arguments, **options)

    return wrapped


def install() -> None:
    """Change NetKet in this process. It must be called once."""
    private.wrap_apply_operator(_adopting)
    if world().size > 1:
        private.wrap_drivers_run(_warning)
