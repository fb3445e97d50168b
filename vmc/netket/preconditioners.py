"""The engine's preconditioners, for the `preconditioner` argument of NetKet's drivers."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import jax
import netket as nk
from netket.utils import struct

from vmc.errors import InputError
from vmc.netket import private
from vmc.netket import qgt as forms
from vmc.netket.curvature import Sampled, sampled
from vmc.parallel.communicator import Communicator, communicator
from vmc.preconditioners import kfac, sr
from vmc.preconditioners.base import Direction, Preconditioner
from vmc.wavefunction.autodiff.coordinates import Coordinates
from vmc.wavefunction.force import Force
from vmc.wavefunction.inspection import widened
from vmc.wavefunction.psi import Mode, Params

Scheduled = float | Callable[[int], float]
_TROUBLES = {
    "solver_fallback": "S is singular to rounding, so Cholesky gave way to the pseudo-inverse.",
    "solver_unconverged": "Conjugate gradients stopped before their tolerance.",
}


@functools.partial(jax.jit, static_argnums=(0, 1))
def _update(preconditioner: Preconditioner, comm: Communicator, *arguments: Any) -> Direction:
    return preconditioner.update(*arguments, comm)  # type: ignore[call-arg]


class Adapter:
    """Keeps a preconditioner's memory from one call to the next. Its settings may be assigned."""

    diag_shift: Any
    diag_scale: Any = None
    momentum: float
    max_step: float | None
    learning_rate: Scheduled | None
    memory: Any = None
    """What the next call starts from. `Checkpoint` stores it."""

    def _check_settings(self) -> None:
        if not 0 <= self.momentum < 1:
            raise InputError(f"momentum is {self.momentum}, but it must be at least 0 and below 1.")
        if self.max_step is not None and self.learning_rate is None:
            raise InputError("max_step needs learning_rate: give the same as to the optimiser.")

    def _at(self, step: int | None) -> dict[str, float]:
        self._check_settings()
        controls = {
            "diag_shift": self.diag_shift or 0.0,
            "diag_scale": self.diag_scale or None,
            "learning_rate": self.learning_rate,
        }
        if step is None and any(map(callable, controls.values())):
            raise InputError(
                "A preconditioner with a schedule needs the step as its third argument."
            )
        given: dict[str, Any] = {name: v for name, v in controls.items() if v is not None}
        return {name: float(v(step) if callable(v) else v) for name, v in given.items()}

    def _direction(
        self, engine: Preconditioner, view: Sampled, gradient: Params, controls: dict[str, float]
    ) -> tuple[Params, dict[str, Any]]:
        Coordinates(view.psi.params, view.psi.ansatz.mode).require_representable(gradient)
        if self.memory is None or isinstance(self.memory, list):
            leaves, structure = jax.tree.flatten(engine.init(view.psi))
            self.memory = jax.tree.unflatten(structure, self.memory or leaves)
        arguments = self.memory, view.psi, view.batch, Force(widened(gradient)), controls
        direction, self.memory, metrics = _update(engine, communicator(), *arguments)
        for name in filter(metrics.get, _TROUBLES) if communicator().rank == 0 else ():
            warnings.warn(f"{_TROUBLES[name]} A larger diag_shift avoids that.", stacklevel=3)
        return nk.jax.tree_cast(direction, gradient), metrics


def _shared_form(qgt: Any) -> Any:
    """Return our constructor in place of one of NetKet's, with its settings; any other as it is."""
    function, options = getattr(qgt, "func", qgt), getattr(qgt, "keywords", {})
    if isinstance(qgt, nk.optimizer.qgt.QGTAuto):
        function, options = type(qgt), private.options_of_auto_qgt(qgt)
    if unused := sorted(options.keys() & {"diag_shift", "diag_scale"}):
        raise InputError(f"SR would ignore the {unused[0]} of its qgt. Give that to SR itself.")
    name = getattr(function, "__name__", "")
    is_netkets = function is getattr(nk.optimizer.qgt, name, None)
    return getattr(forms, name)(**options) if is_netkets and hasattr(forms, name) else qgt


class SR(nk.optimizer.SR, Adapter, mutable=True):  # type: ignore[call-arg]
    """NetKet's SR, with the Jacobian left on the ranks that computed it.

    Args:
        qgt: One of the QGT forms; by default the cheapest that fits in memory.
        solver: "cholesky", "pinv", "cg", or one of NetKet's solvers; by default the cheapest.
        diag_shift, diag_scale: As in NetKet.
        solver_restart: Whether a solver that is given starts from the last solution.
        momentum: Above 0, SPRING.
        max_step: A bound on the length of a step, measured by the shifted S.
        learning_rate: The optimiser's, which only `max_step` needs.
        qgt_kwargs: For the QGT: `holomorphic`, `mode`, `chunk_size`.
    """

    momentum: float = struct.field(serialize=False, default=0.0)
    max_step: float | None = struct.field(serialize=False, default=None)
    learning_rate: Scheduled | None = struct.field(serialize=False, default=None)
    memory: Any = struct.field(serialize=False, default=None)

    def __init__(
        self,
        qgt: Any = None,
        solver: Any = None,
        *,
        diag_shift: Scheduled = 0.01,
        diag_scale: Scheduled | None = None,
        solver_restart: bool = False,
        momentum: float = 0.0,
        max_step: float | None = None,
        learning_rate: Scheduled | None = None,
        **qgt_kwargs: Any,
    ) -> None:
        shifts = {"diag_shift": diag_shift, "diag_scale": diag_scale}
        qgt = _shared_form(qgt or forms.QGTAuto)
        super().__init__(qgt, solver, solver_restart=solver_restart, **shifts, **qgt_kwargs)
        self.momentum, self.max_step, self.learning_rate = momentum, max_step, learning_rate
        self._check_settings()

    def __call__(self, vstate: Any, gradient: Params, step: int | None = None) -> Params:
        """Return the natural gradient. It is also kept as `x0`, with the solver's `info`."""
        lhs = self.lhs_constructor(vstate, step)
        private.set_last_lhs(self, lhs)
        method = lhs.method_for(self.solver) if isinstance(lhs, forms.SharedQGT) else None
        if method is not None:
            if not (self.momentum or self.solver is None):
                self.memory = self._start(lhs.view)
            shift, scale = lhs.shifts
            controls = self._at(step) | {"diag_shift": float(shift), "diag_scale": scale}
            engine = sr.SR(method, self.momentum, self.max_step)
            self.x0, self.info = self._direction(engine, lhs.view, gradient, controls)
        elif self.momentum or self.max_step is not None:
            raise InputError('momentum and max_step need the solver "cholesky", "pinv" or "cg".')
        else:
            start = self.x0 if self.solver_restart else None
            x, self.info = lhs.solve(self.solver, gradient, x0=start)
            self.x0 = nk.jax.tree_cast(x, gradient)
        return self.x0

    def _start(self, view: Sampled) -> Any:
        if self.x0 is None or not self.solver_restart:
            return None
        return Coordinates(view.psi.params, view.psi.ansatz.mode).ravel(self.x0)


class KFAC(Adapter):
    """Kronecker-factored approximate curvature, with its factors summed over the ranks.

    Args:
        diag_shift: The damping.
        decay: Of the factors' moving averages.
        refinements: Iterations on the exact S; 0 for the Kronecker factors alone.
        inversion_interval: Steps between inversions.
        momentum, max_step, learning_rate, mode: As for `SR`, with a heavy ball as the momentum.
    """

    def __init__(
        self,
        *,
        diag_shift: Scheduled = 1e-3,
        decay: float = kfac.DECAY,
        refinements: int = kfac.REFINEMENTS,
        inversion_interval: int = 1,
        momentum: float = 0.0,
        max_step: float | None = None,
        learning_rate: Scheduled | None = None,
        mode: Mode | None = None,
    ) -> None:
        self.diag_shift, self.learning_rate = diag_shift, learning_rate
        self.momentum, self.max_step = momentum, max_step
        self._check_settings()
        if not (0 <= decay < 1 and inversion_interval >= 1):
            raise InputError("decay must be from 0 to below 1, and inversion_interval at least 1.")
        self.decay, self.inversion_interval = decay, inversion_interval
        self.refinements, self.mode = refinements, mode

    def __call__(self, vstate: Any, gradient: Params, step: int | None = None) -> Params:
        """Return the preconditioned gradient."""
        view = sampled(vstate, self.mode, wants_layers=True)
        engine = kfac.KFAC(
            self.decay, self.momentum, self.max_step, self.inversion_interval, self.refinements
        )
        return self._direction(engine, view, gradient, self._at(step))[0]
