"""Plans one rank's step for an H100, compiles it without a card, and predicts its time.

The last line is JSON: the launches of each phase, the most bytes that a phase holds on the card,
the kernels in use, and the predicted seconds. Of a config with stages, the largest of each.
"""

import argparse
import copy
import json
import math
import sys
from functools import partial
from typing import Any, NamedTuple

from benchmarks.gpu import cuda_compiler
from benchmarks.gpu.hlo import Program
from vmc.cli.run import count
from vmc.errors import VmcError
from vmc.job import entry

PHASES = ("sampling", "local_energy", "update")
# Those of a step outside its compiled phases, as `scaling_counts` finds them.
_SUMS_ON_THE_HOST = 5


class Phase(NamedTuple):
    """One compiled part of a step."""

    program: Program
    n_bytes: int


def compile_step(plan: Any) -> dict[str, Phase]:
    """Return the phases, which are compiled from shapes alone."""
    import jax

    from benchmarks.gpu.announced import first_of
    from vmc.algorithms.evolution import Evolution
    from vmc.algorithms.fitting import Fitting
    from vmc.algorithms.schedules import Progress
    from vmc.job.plan.follow_ups import follow_ups_of
    from vmc.samplers.chains import Chains, Stream
    from vmc.wavefunction.initialization import with_more_states

    loop = copy.copy(plan.algorithm)
    if (n_ranks := plan.context.n_ranks) > plan.context.comm.size:
        loop.chains = Chains(loop.chains.sampler, loop.chains.seed, first_of(n_ranks))

    def first_state(psi: Any) -> Any:
        if psi.ansatz.n_levels < (n_levels := plan.system.n_levels):
            psi = with_more_states(psi, plan.system.space, jax.random.key(0), n_levels)
        return loop.init(psi, loop.chains.scatter())

    state = jax.eval_shape(first_state, plan.psi)

    def sampling(psi: Any, chains: Any, step: int) -> Any:
        return loop.chains.sample(psi, chains, Stream.TRAINING, step)

    calls: dict[str, Any] = {}
    if isinstance(loop, Evolution):
        return _compiled(
            _calls_of_an_evolution(loop, state, (sampling, state.psi, state.chains, 0))
        )
    psi = state.psi.in_precision(plan.config.run.precision)
    if isinstance(loop, Fitting):
        # The host draws a fit's rows from its data.
        batch = loop.draw(loop.init(plan.psi), 1)[1]
    else:
        calls["sampling"] = sampling, psi, state.chains, 0
        batch = jax.eval_shape(*calls["sampling"])[1]
    calls["local_energy"] = loop.evaluate, psi, batch
    batch, values = jax.eval_shape(*calls["local_energy"])
    calls["update"] = (
        loop.update,
        state,
        batch,
        values,
        loop.controls(Progress(0, 0)),
        loop.chains.comm,
    )
    if "projector" in follow_ups_of(plan.config):
        calls["projector"] = _call_of_a_projector(plan, state.psi, batch, loop.chains.comm)
    if "spectrum" in follow_ups_of(plan.config) and not loop.chains.sampler.is_exact:
        calls["spectrum"] = _call_of_a_spectrum(plan, state.psi, batch, loop.chains)
    return _compiled(calls)


def _call_of_a_spectrum(plan: Any, psi: Any, batch: Any, chains: Any) -> tuple[Any, ...]:
    """Return the sums over one batch."""
    import jax

    from vmc.algorithms.spectrum.sampling import Sampling

    subspace = plan.config.spectrum.sampled_subspace(plan)
    sampling = Sampling.of(plan.system.hamiltonian, subspace, is_tabulated=False)
    sums = partial(Sampling.sums, n_chains=chains.sampler.n_chains)
    return (
        sums,
        sampling,
        psi.confined(plan.system.space),
        batch,
        0.0,
        jax.random.key(0),
        chains.comm,
    )


def _call_of_a_projector(plan: Any, psi: Any, batch: Any, comm: Any) -> tuple[Any, ...]:
    """Return one generation. The stopwatch counts a single round of its jumps."""
    import jax

    from vmc.algorithms.projector.population import Population
    from vmc.job.plan.projecting import propagator_for

    population = Population(propagator_for(plan), plan.config.projector.n_walkers_of(plan))
    walkers = jax.eval_shape(population.drawn, psi, batch, key := jax.random.key(0), comm)
    return population.advanced, psi, walkers, key, 0, 0.1, 0.0, comm


def _calls_of_an_evolution(loop: Any, state: Any, sampling: tuple[Any, ...]) -> dict[str, Any]:
    """A step makes two calls for samples and for the velocity, and one for its defect."""
    import jax

    from vmc.algorithms.velocities import defect_of_a_step, velocity_after
    from vmc.wavefunction.autodiff.coordinates import Coordinates

    psi, comm, now, batch = (
        state.psi,
        loop.chains.comm,
        loop.drive.at(0.0),
        jax.eval_shape(*sampling)[1],
    )
    coordinates = Coordinates(psi.params, psi.ansatz.mode)
    earlier = jax.ShapeDtypeStruct((coordinates.size,), coordinates.dtype)
    return {
        "sampling": sampling,
        "local_energy": (defect_of_a_step, (now, now), psi, psi, batch, 0.1, 2.0, comm),
        "update": (partial(velocity_after, loop.solver), now, psi, batch, earlier, 0.1, comm),
    }


def _compiled(calls: dict[str, Any]) -> dict[str, Phase]:
    phases = {}
    for name, call in calls.items():
        compiled = cuda_compiler.compile_for_h100(*call)
        sizes = compiled.memory_analysis()
        held = sizes.argument_size_in_bytes + sizes.output_size_in_bytes + sizes.temp_size_in_bytes
        phases[name] = Phase(Program.parse(compiled.as_text()), held - sizes.alias_size_in_bytes)
    return phases


def wanted_share(plan: Any) -> float:
    """Return the share of the Hamiltonian's matrix elements that random walkers have."""
    import numpy as np

    from vmc.operators.terms import Terms
    from vmc.spaces.base import probe_states

    if not isinstance(hamiltonian := plan.system.hamiltonian, Terms):
        return 1.0
    elements = hamiltonian.rows.elements(probe_states(plan.system.space, 64))[:, 1:]
    return np.count_nonzero(elements) / max(elements.size, 1)


def describe(plan: Any) -> dict[str, Any]:
    """Print the plan and its phases, and return their figures."""
    from benchmarks.gpu import stopwatch
    from vmc.job.plan.summary import kernels_in_use, summary

    print(*summary(plan), f"Chunks of {plan.config.run.chunk_size:,}", sep="\n", flush=True)
    phases, share = compile_step(plan), wanted_share(plan)
    seconds = _SUMS_ON_THE_HOST * stopwatch.message_seconds(2 * math.log2(plan.context.n_ranks), 0)
    for name, (program, n_bytes) in phases.items():
        calls = ", ".join(sorted(program.custom_calls)) or "none"
        predicted = stopwatch.seconds(program, share)
        seconds += predicted * (name in PHASES)
        if n_warps := stopwatch.fewest_warps(program):
            calls += f"; our kernels have at least {n_warps:,} warps"
        print(
            f"{name}: {program.launches():,} launches, {n_bytes / 2**20:,.0f} MiB, "
            f"{1e3 * predicted:,.1f} ms predicted; calls {calls}"
        )
    figures: dict[str, Any] = dict.fromkeys(PHASES, 0)
    figures |= {name: phase.program.launches() for name, phase in phases.items() if name in PHASES}
    figures["device_bytes"] = max(phase.n_bytes for phase in phases.values())
    return figures | {"kernels": kernels_in_use(plan), "seconds": round(seconds, 6)}


def main(arguments: list[str] | None = None) -> None:
    """Run the command."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", help="a TOML file")
    parser.add_argument("--set", action="append", default=[], metavar="SECTION.KEY=VALUE")
    parser.add_argument("--ranks", type=count, default=1, help="the cards that share the step")
    options = parser.parse_args(arguments)
    cuda_compiler.prepare_xla()
    try:
        with entry.planning_for_card("h100"):
            parts = entry.checked_parts(
                options.config, options.set, fresh=True, n_ranks=options.ranks
            )
            found = [describe(restorer.plan) for _, restorer in parts]
    except VmcError as error:
        print(f"vmc: error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
    largest = {
        key: max(part[key] for part in found) for key in (*PHASES, "device_bytes", "seconds")
    }
    print(json.dumps(found[-1] | largest))


if __name__ == "__main__":
    main()
