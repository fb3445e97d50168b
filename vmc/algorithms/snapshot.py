"""Train states in a form that is free of the rank count."""

import dataclasses

from vmc.algorithms.descent import Loop, TrainState
from vmc.io.trees import Arrays, filled_from
from vmc.samplers.chains import Chains, all_rows, own_chains
from vmc.wavefunction.psi import Wavefunction


def whole_state(state: TrainState, chains: Chains) -> TrainState:
    """Return, on rank 0, the state with the chains of all ranks."""
    return state.replace(chains=all_rows(state.chains, chains))


def stored_state(arrays: Arrays, prefix: str, loop: Loop, psi: Wavefunction) -> TrainState:
    """Invert `named_arrays` of a `whole_state`, whose wave function is shaped like psi."""
    prefix += "/"
    own = {name.removeprefix(prefix): a for name, a in arrays.items() if name.startswith(prefix)}
    state = loop.init(psi, own_chains(own, loop.chains)[0])
    names = (field.name for field in dataclasses.fields(state) if field.name != "chains")
    return state.replace(**{name: filled_from(own, getattr(state, name), name) for name in names})
