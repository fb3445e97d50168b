"""Train states as named arrays, in a form that is free of the rank count."""

from collections.abc import Iterable

import numpy as np

from vmc.algorithms.base import Algorithm, TrainState
from vmc.io.trees import Arrays, filled_from, named_arrays
from vmc.parallel.communicator import PyTree
from vmc.samplers.chains import Chains, all_rows, own_chains
from vmc.wavefunction.psi import Wavefunction

HISTORY = ("step", "seconds", "recovery", "cursor")
"""The fields that say how far a run has come."""


def _parts(state: TrainState) -> dict[str, PyTree]:
    """The names here are those of the checkpoint format."""
    fields = {name: getattr(state, name) for name in (*HISTORY, "psi", "chains")}
    assert fields.keys().isdisjoint(state.memory), f"A memory cannot be named as in {[*fields]}."
    return fields | state.memory


def whole_state(state: TrainState, chains: Chains) -> TrainState:
    """Return, on rank 0, the state with the chains of all ranks."""
    return state.replace(chains=all_rows(state.chains, chains))


def state_arrays(whole: TrainState, prefix: str = "") -> dict[str, np.ndarray]:
    """Return each leaf under its name in a checkpoint."""
    return named_arrays(_parts(whole), prefix)


def with_stored(state: TrainState, arrays: Arrays, names: Iterable[str]) -> TrainState:
    """Return the state with some of its fields, or entries of its memory, from `state_arrays`."""
    parts = _parts(state)
    parts |= {name: filled_from(arrays, parts[name], name) for name in names}
    return state.replace(memory={name: parts.pop(name) for name in state.memory}, **parts)


def stored_state(
    arrays: Arrays, algorithm: Algorithm, psi: Wavefunction, prefix: str = ""
) -> TrainState:
    """Invert `state_arrays`, for a wave function that is shaped like psi."""
    prefix = prefix and f"{prefix}/"
    mine = {k.removeprefix(prefix): a for k, a in arrays.items() if k.startswith(prefix)}
    state = algorithm.init(psi, own_chains(mine, algorithm.chains)[0])
    return with_stored(state, mine, ["psi", *HISTORY, *state.memory])
