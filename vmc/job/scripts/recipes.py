"""The built-in parts of a script's state as JSON, from which they are built again.

A checkpoint holds these names and the names of their arguments, so neither may change.
"""

import inspect

import numpy as np

from vmc.io.text import Json
from vmc.kernels.flips import Changes
from vmc.kinds.terms_rule import TermsRule
from vmc.models.jastrow import Jastrow
from vmc.models.projection import Projected, Projector
from vmc.models.rbm import RBM
from vmc.models.unary import Unary
from vmc.operators.pauli import PauliSum
from vmc.operators.sites import Sites
from vmc.operators.terms import Terms
from vmc.samplers.exact import ExactSum
from vmc.samplers.images import ImageMixture
from vmc.samplers.metropolis import Metropolis
from vmc.samplers.replicas import ReplicaExchange
from vmc.samplers.rules import ExchangeRule, FlipRule, SpinMoves
from vmc.samplers.steps import StepMoves
from vmc.spaces.base import Sum
from vmc.spaces.fermions import FermionSpace
from vmc.spaces.groups import Group
from vmc.spaces.levels import LevelSpace
from vmc.spaces.sites import Levels, Site
from vmc.spaces.spins import SpinSpace

_PARTS: dict[str, type] = {
    "spin_space": SpinSpace,
    "level_space": LevelSpace,
    "fermion_space": FermionSpace,
    "levels": Levels,
    "site": Site,
    "sum": Sum,
    "sites": Sites,
    "terms": Terms,
    "spin_moves": SpinMoves,
    "step_moves": StepMoves,
    "changes": Changes,
    "metropolis": Metropolis,
    "image_mixture": ImageMixture,
    "replica_exchange": ReplicaExchange,
    "exact_sum": ExactSum,
    "rbm": RBM,
    "jastrow": Jastrow,
    "unary": Unary,
    "projected": Projected,
    "projector": Projector,
    "group": Group,
}
# The second group differ from their base classes only in their constructors.
_NAMES = {kind: name for name, kind in _PARTS.items()} | {
    PauliSum: "terms",
    FlipRule: "spin_moves",
    ExchangeRule: "spin_moves",
    TermsRule: "step_moves",
}
# Flax's place for a module, NetKet's twin of a space, and a cache.
_INCIDENTAL = ("parent", "name", "hilbert", "_products")


def recipe(part: object) -> Json:
    """Return the JSON of a part, or None if any of it is the script's own."""
    try:
        return _encoded(part)
    except LookupError:
        return None


def _encoded(value: object) -> Json:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, complex):
        return {"complex": [value.real, value.imag]}
    if isinstance(value, np.ndarray):
        return {"array": [value.dtype.name, value.shape, _encoded(value.ravel().tolist())]}
    if isinstance(value, type | np.dtype):
        return {"dtype": np.dtype(value).name}
    if isinstance(value, dict):
        value = [*value.items()]
    if isinstance(value, list | tuple) and type(value) not in _NAMES:
        return [*map(_encoded, value)]
    name = _NAMES[type(value)]
    keys = (key for key in inspect.signature(_PARTS[name]).parameters if key not in _INCIDENTAL)
    return {name: {key: _encoded(getattr(value, key)) for key in keys}}


def built(stored: Json) -> Json:
    """Invert `recipe`. Lists and dicts have become tuples."""
    match stored:
        case [*entries]:
            return tuple(map(built, entries))
        case {"complex": [real, imaginary]}:
            return complex(real, imaginary)
        case {"array": [dtype, shape, entries]}:
            return np.array(built(entries), dtype).reshape(shape)
        case {"dtype": name}:
            return np.dtype(name)
        case dict():
            ((name, arguments),) = stored.items()
            return _PARTS[name](**{key: built(value) for key, value in arguments.items()})
    return stored
