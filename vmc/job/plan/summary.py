"""The lines that open a run's log: what runs where, and what was chosen."""

import itertools
import math
from importlib.metadata import version

from vmc import __version__
from vmc.job.plan.assembly import Plan
from vmc.job.plan.follow_ups import follow_ups_of
from vmc.job.plan.sharing import counts_for
from vmc.parallel import devices
from vmc.parallel.communicator import Communicator
from vmc.parallel.resources import claim_resources
from vmc.policy.memory import Needs, format_bytes, needs_on_host


def kernels_in_use(plan: Plan) -> str:
    """Return the path that sampling and local energies take."""
    if plan.psi.ansatz.listed is not None:
        return "tabulated"
    if plan.psi.ansatz.kernels == "numba" and plan.psi.ansatz.paths.numba_electrons:
        return "numba"
    rule = plan.config.sampler.get("rule", "flip")
    has_flips = rule in ("flip", "exchange", "hop", "swap", "terms")
    return plan.psi.kernels_for_flips if has_flips else "general"


def summary(plan: Plan) -> list[str]:
    """Return the lines on the machine, each part of the run, its memory and its notes."""
    n_ranks, model, optimizer = plan.context.n_ranks, plan.config.model, plan.config.optimizer
    solve = plan.sharing.solve.method and f", {plan.sharing.solve.method}"
    return [
        f"vmc {__version__}, jax {version('jax')}, {n_ranks} {'rank' if n_ranks == 1 else 'ranks'}",
        *_machine(plan.context.comm, n_ranks),
        f"System: {plan.system.description}",
        *plan.system.understood,
        f"Model: {model.kind}, {plan.n_parameters:,} parameters, {plan.psi.ansatz.mode} mode, "
        f"{kernels_in_use(plan)} kernels",
        f"Sampler: {plan.kinds.sampler.describe(plan.algorithm.chains.sampler)}",
        f"Optimizer: {optimizer.kind}{solve}",
        f"Step: about {plan.sharing.seconds_alone:.2g} s on one rank, by an estimate",
        *_memory(plan),
        *_sharing(plan),
        *plan.notes_on_parts,
        *(line for table in follow_ups_of(plan.config).values() for line in table.describe(plan)),
        *plan.notes,
    ]


def _sharing(plan: Plan) -> list[str]:
    if (sharing := plan.sharing).n_ranks == 1:
        return []
    n_ranks, n_chains = sharing.n_ranks, sharing.n_chains
    lines = [
        f"Scaling: {n_ranks:,} ranks can divide about {sharing.divided_share:.2%} of a step, and "
        f"so be {sharing.speed_up:,.1f} times as fast as one. That is an estimate."
    ]
    if sharing.n_idle_ranks:
        cure = "Run fewer ranks."
        n_samples = plan.config.sampler.get("n_samples", 0)
        if plan.algorithm.moves_its_chains and n_samples:
            chains, samples = counts_for(n_ranks, n_chains, n_samples)
            cure = (
                f"Set sampler.n_chains = {chains} and sampler.n_samples = {samples}, or run fewer."
            )
        lines.append(
            f"Warning: {sharing.n_idle_ranks:,} of the {n_ranks:,} ranks get none of the "
            f"{n_chains:,} chains. {cure}"
        )
    return lines


def _memory(plan: Plan) -> list[str]:
    def line(label: str, needs: Needs, available: float) -> str:
        is_limited = math.isfinite(available) and not device.can_grow
        limit = f", of {format_bytes(available)}" if is_limited else ""
        return f"{label}: about {format_bytes(sum(needs.values()))} on each rank{limit}"

    device = devices.planned()
    lines = [line("Memory", plan.memory, device.memory)]
    if device.is_gpu:
        lines.append(line("Host memory", needs_on_host(plan.memory), device.host_memory))
    return lines


def _machine(comm: Communicator, n_ranks: int) -> list[str]:
    device = devices.planned()
    if not device.is_present or n_ranks != comm.size:
        return [f"Device: planned for {device.name} on each rank"]
    lines = [f"Collectives: {comm.name}, {comm.transport.remark}"]
    if device.is_gpu:
        lines.append(f"Device: planned for {device.name}, the smallest of all ranks")
    for host, group in itertools.groupby(enumerate(claim_resources()), lambda pair: pair[1].host):
        places = [
            f"rank {rank} ({f'gpu {share.gpu}' if device.is_gpu else 'cpu'}, "
            f"{share.threads} thread{'s' * (share.threads > 1)})"
            for rank, share in group
        ]
        lines.append(f"Host {host}: {', '.join(places)}")
    return lines
