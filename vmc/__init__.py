"""Variational Monte Carlo for quantum many-body problems, on JAX and MPI.

Importing it starts neither: a rank must first pick its threads and its GPU.
"""

import importlib
from typing import Any

from vmc.parallel.garbage import collected_rarely as _collected_rarely

__version__ = "0.3.0"

_HOMES = {
    "Callback": "algorithms.callbacks",
    "DivergedError": "errors",
    "ExactSum": "samplers.exact",
    "ExchangeRule": "samplers.rules",
    "FlipRule": "samplers.rules",
    "InputError": "errors",
    "Jastrow": "models.jastrow",
    "KFAC": "algorithms.preconditioning",
    "Metropolis": "samplers.metropolis",
    "OutputError": "errors",
    "PauliSum": "operators.pauli",
    "Proposal": "kernels.flips",
    "QGT": "preconditioners.public_tensor",
    "RBM": "models.rbm",
    "ReplicaExchange": "samplers.replicas",
    "Result": "job.output.result",
    "Run": "algorithms.callbacks",
    "SR": "algorithms.preconditioning",
    "Sites": "operators.sites",
    "SpinSpace": "spaces.spins",
    "Stats": "stats",
    "StoppedError": "errors",
    "TDVP": "job.scripts.evolving",
    "Terms": "operators.terms",
    "TermsRule": "kinds.terms_rule",
    "VMC": "job.scripts.minimising",
    "VariationalState": "state",
    "VmcError": "errors",
    "load": "job.entry",
    "on_levels": "models.unary",
    "project": "models.projection",
    "solve": "job.entry",
    "start": "job.entry",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'vmc' has no attribute '{name}'")
    with _collected_rarely():
        return getattr(importlib.import_module(f"vmc.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
