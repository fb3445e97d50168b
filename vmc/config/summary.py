"""The lines that open a run's log: what runs where, and what was chosen."""

import itertools
from importlib.metadata import version

import jax

from vmc import __version__
from vmc.config.memory import available_memory, format_bytes
from vmc.config.plan import Plan
from vmc.parallel.resources import claim_resources

_TRANSPORTS = {
    "none": "none, in one process",
    "mpi4jax": "mpi4jax, inside jit",
    "mpi4py": "mpi4py, through a host callback (mpi4jax is faster)",
}


def kernels_in_use(plan: Plan) -> str:
    """Return the path that sampling and local energies take."""
    ansatz, rule = plan.psi.ansatz, plan.config.sampler.rule
    has_flips = rule in (None, "flip", "exchange", "hop")
    is_fast = has_flips and plan.psi.has_fast_updates
    if ansatz.listed is not None:
        return "tabulated"
    return ("jax" if ansatz.sites == "occupations" else ansatz.kernels) if is_fast else "general"


def summary(plan: Plan) -> list[str]:
    """Return the lines."""
    config, comm, sampler = plan.config, plan.loop.chains.comm, plan.loop.chains.sampler
    optimizer, model = config.optimizer, config.model
    drawn = f"exact sum over {sampler.n_samples:,} states"
    if config.sampler.kind == "metropolis":
        drawn = f"{sampler.n_samples:,} samples from {sampler.n_chains:,} chains"
        drawn += f", {config.sampler.rule} rule"
    solve = f", {optimizer.qgt} by {optimizer.solver}" if optimizer.qgt else ""
    return [
        f"vmc {__version__}, jax {version('jax')}, {comm.size} rank{'s' * (comm.size > 1)}",
        f"Collectives: {_TRANSPORTS[comm.name]}",
        *_rank_map(),
        f"System: {plan.system.description}",
        f"Model: {model.kind}, {plan.n_parameters:,} parameters, {plan.psi.ansatz.mode} mode, "
        f"{kernels_in_use(plan)} kernels",
        f"Sampler: {drawn}",
        f"Optimizer: {optimizer.kind}{solve}",
        f"Memory: about {format_bytes(plan.memory_bytes)} on each rank, "
        f"of {format_bytes(available_memory())}",
        *plan.notes,
    ]


def _rank_map() -> list[str]:
    on_cpu = jax.default_backend() == "cpu"
    lines = []
    for host, group in itertools.groupby(enumerate(claim_resources()), lambda pair: pair[1].host):
        places = [
            f"rank {rank} ({'cpu' if on_cpu else f'gpu {share.gpu}'}, "
            f"{share.threads} thread{'s' * (share.threads > 1)})"
            for rank, share in group
        ]
        lines.append(f"Host {host}: {', '.join(places)}")
    return lines
