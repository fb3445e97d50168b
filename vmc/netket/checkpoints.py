"""The engine's checkpoints for NetKet's drivers."""

import os
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import netket as nk
import numpy as np
from flax import serialization
from netket.utils import struct

from vmc.algorithms.preconditioning import Preconditioning
from vmc.config.run_table import RunTable
from vmc.errors import DivergedError, InputError, StoppedError
from vmc.io import checkpoint, files, mpack
from vmc.io.text import Json
from vmc.job.output.lock import locked
from vmc.netket import private
from vmc.netket.lockstep import Call, together
from vmc.netket.private import AbstractDriver
from vmc.netket.states import plain
from vmc.parallel import interrupts
from vmc.parallel.communicator import PyTree
from vmc.parallel.watchdog import Watchdog
from vmc.parallel.world import world
from vmc.stats import Metrics

_OWN = "netket"


def _skeleton(tree: PyTree, arrays: dict[str, np.ndarray]) -> Json:
    """Return a state dict as JSON, with each array moved to `arrays` and named in a list."""
    if isinstance(tree, dict):
        return {key: _skeleton(value, arrays) for key, value in tree.items()}
    if tree is None or isinstance(tree, bool | int | float | str):
        return tree
    is_key = jnp.issubdtype(getattr(tree, "dtype", float), jax.dtypes.prng_key)
    values = np.asarray(jax.random.key_data(tree) if is_key else tree)
    if values.dtype == object:
        raise InputError(
            f"Checkpoint: the driver holds a {type(tree).__name__}, which is no array."
        )
    arrays[name := f"{_OWN}/{len(arrays)}"] = values
    return [name, is_key]


def _filled(skeleton: Json, arrays: dict[str, np.ndarray]) -> PyTree:
    if isinstance(skeleton, dict):
        return {key: _filled(value, arrays) for key, value in skeleton.items()}
    if not isinstance(skeleton, list):
        return skeleton
    values = jnp.asarray(arrays[skeleton[0]])
    return jax.random.wrap_key_data(values) if skeleton[1] else values


def _adapter(driver: AbstractDriver) -> Preconditioning | None:
    preconditioner = getattr(driver, "preconditioner", None)
    return preconditioner if isinstance(preconditioner, Preconditioning) else None


def _signature(driver: AbstractDriver) -> dict[str, np.ndarray]:
    """Return H psi / psi at a few fixed configurations, which shows a changed model or system."""
    state = plain(driver.state)
    operator = private.minimised_operator(driver)
    if operator is None or not isinstance(state, nk.vqs.MCState):
        return {}
    private.hold_samples(state, state.hilbert.random_state(jax.random.key(0), (8, 1)))
    return {"probe/local_values": np.asarray(state.local_estimators(operator).data)}


class Checkpoint(nk.callbacks.AbstractCallback, mutable=True):  # type: ignore[call-arg]
    """A callback that writes checkpoints, and goes on from the newest when the script runs again.

    Args:
        folder: Where they go, in `checkpoints/`.
        every: Steps between two checkpoints.
        keep: How many of the newest are kept.
    """

    folder: Path = struct.field(pytree_node=False)
    every: int = struct.field(pytree_node=False)
    keep: int = struct.field(pytree_node=False)
    _job: Any = struct.field(pytree_node=False, serialize=False)

    def __init__(self, folder: str | os.PathLike[str], *, every: int = 100, keep: int = 3) -> None:
        if min(every, keep) < 1:
            raise InputError("Checkpoint: every and keep must be at least 1.")
        self.folder, self.every, self.keep = Path(folder).expanduser().absolute(), every, keep
        self._job = None

    def steps_folder(self, first_step: int) -> Path:
        """Return where the checkpoints go of a call that starts at this step."""
        return files.folder_of_a_call(self.folder, first_step) / files.CHECKPOINTS

    def on_run_start(self, step: int, driver: AbstractDriver) -> None:
        """Lock the folder, and restore the driver if there is a checkpoint."""
        self._job = _Job(self.steps_folder(step), self.keep)
        self._job.start(driver)

    def on_step_start(self, step: int, log_data: Metrics, driver: AbstractDriver) -> None:
        """Write a checkpoint if one is due, and stop after a signal."""
        self._job.step = driver.step_count
        _, signal = together(Call.RUN_CALLBACKS, interrupts.received_signal())
        if signal or driver.step_count % self.every == 0:
            self._job.write(driver)
        if signal:
            raise StoppedError(
                f"Stopped by a signal at step {driver.step_count}, with a checkpoint in "
                f"{self.folder}. Run the same command again to go on."
            )

    def on_step_end(self, step: int, log_data: Metrics, driver: AbstractDriver) -> None:
        """Count the step. NetKet does not, if a later callback stops the run."""
        self._job.step = step + 1
        self._job.watchdog.feed()

    def on_run_end(self, step: int, driver: AbstractDriver) -> None:
        """Write the last checkpoint."""
        with closing(self._job):
            self._job.write(driver)

    def on_run_error(self, step: int, error: BaseException, driver: AbstractDriver) -> None:
        """Give up the folder."""
        if self._job is not None:
            self._job.close()


class _Job:
    """One call of a driver's `run`."""

    def __init__(self, folder: Path, keep: int) -> None:
        self._folder, self._keep, self._held = folder, keep, ExitStack()
        self.step, self._saved = 0, -1
        self.close = self._held.close

    def start(self, driver: AbstractDriver) -> None:
        def lock() -> bool:
            self._held.enter_context(locked(self._folder.parent))
            return bool(checkpoint.steps_in(self._folder))

        self._held.enter_context(interrupts.catching_signals())
        if world().from_root(lock):
            self._restore(driver, checkpoint.read_newest(self._folder, world()))
        self.step = driver.step_count
        self.watchdog = Watchdog(world(), 60 * RunTable().watchdog_minutes, lambda line: None)
        self._held.callback(self.watchdog.close)

    def write(self, driver: AbstractDriver) -> None:
        if self.step != self._saved:
            world().from_root(lambda: self._write(driver))
            self._saved = self.step

    def _write(self, driver: AbstractDriver) -> None:
        arrays = mpack.parameter_arrays(serialization.to_state_dict(driver.state.parameters))
        if not all(np.isfinite(values).all() for values in arrays.values()):
            raise DivergedError(
                f"The parameters at step {self.step} are not finite. The last checkpoint stands."
            )
        table, adapter = mpack.model_table(arrays), _adapter(driver)
        leaves = jax.tree.leaves(adapter.memory) if adapter else []
        stored = {"driver": serialization.to_state_dict(driver), "memory": dict(enumerate(leaves))}
        skeleton = _skeleton(stored, arrays)
        arrays |= _signature(driver) | {"step": np.asarray(self.step)}
        data = checkpoint.encode(checkpoint.Checkpoint(arrays, table, "", {_OWN: skeleton}))
        checkpoint.store(data, self._folder, self.step, self._keep)

    def _restore(self, driver: AbstractDriver, found: checkpoint.Found) -> None:
        def refusal(reason: str) -> InputError:
            return InputError(f"{found.path} {reason}. Undo the change, or choose another folder.")

        arrays, state = found.checkpoint.arrays, driver.state
        if _OWN not in found.checkpoint.callbacks:
            raise refusal("is not from a NetKet script")
        stored = _filled(found.checkpoint.callbacks[_OWN], arrays)
        try:
            new = serialization.from_state_dict(driver, stored["driver"])
            layouts = [jax.tree.map(jax.typeof, s.parameters) for s in (state, new.state)]
            fits = str(layouts[0]) == str(layouts[1])
        except (KeyError, ValueError, TypeError):
            fits = False
        if not fits:
            raise refusal("is from another model, sampler or optimiser")
        for name, now in _signature(new).items():
            if not np.allclose(now, arrays.get(name, now), rtol=1e-4, atol=1e-6, equal_nan=True):
                raise refusal("is from another Hamiltonian or model")
        # The script's own names for the state and the driver must see the change.
        vars(state).update(vars(new.state))
        vars(driver).update({k: v for k, v in vars(new).items() if v is not new.state})
        private.set_step_count(driver, found.checkpoint.step)
        if (adapter := _adapter(driver)) and stored["memory"]:
            adapter.memory = list(stored["memory"].values())
        self._saved = found.checkpoint.step

        def report() -> None:
            found.set_damaged_aside()
            print(*found.notes, f"Resuming from step {self._saved}, in {found.path}.", sep="\n")

        world().from_root(report)
