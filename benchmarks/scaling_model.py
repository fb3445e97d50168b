"""A model of a step on many ranks: times that one rank measures, and counts from `cost.work`.

`scaling_counts` holds those counts against real ranks.
"""

import dataclasses
import math
import os
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import vmc
from benchmarks.speed import ONE_THREAD

DRIVER = Path(__file__).parent.parent / "drivers" / "j1j2_10x10_gpu.toml"
N_SAMPLES, RANKS = 16_384, (16, 64, 256, 1024)
# Counted outside the solver. Only the gradient is more than a few numbers.
_OTHER_COLLECTIVES = 25
# Assumed for an H100: a launch, and those of one call of the driver's network.
_LAUNCH_SECONDS, _LAUNCHES_IN_A_CALL = 5e-6, 100


def _plan(config: Any, *settings: str) -> Any:
    from vmc.job import entry

    with tempfile.TemporaryDirectory() as unused:
        return entry.prepare(config, [*settings, f"output={unused}"])


def _sizes(plan: Any, n_samples: int) -> Any:
    from vmc.preconditioners import cost
    from vmc.spaces.base import probe_states
    from vmc.wavefunction.inspection import outline

    flops = outline(plan.psi.ansatz.model, plan.system.space).footprint.flops
    return cost.sizes_of(plan.psi, probe_states(plan.system.space, 1), n_samples, flops)


def step_seconds(plan: Any) -> tuple[float, float]:
    """Measure a whole step after one that compiles, and its update."""
    from vmc.algorithms.driver import Budget

    descent, rows = plan.algorithm, []
    state = descent.init(plan.psi, descent.chains.scatter())
    for _ in range(3):
        state, metrics, _ = descent.advance(state, Budget(100).controls(descent, state))
        rows.append((metrics["step_seconds"], metrics["update_seconds"]))
    return min(rows[1:])


def gram_flops(n_columns: int) -> float:
    """Measure the rate at which a core adds M M^H to a panel, for so many columns of M."""
    import jax
    import numpy as np

    from vmc.kernels.backends import BACKENDS, GramFactor

    height, size, times = 1024, 8192, []
    rows, columns = (GramFactor(np.ones((n, 1)), np.ones((n, n_columns))) for n in (height, size))

    @jax.jit
    def panel(rows: GramFactor, columns: GramFactor) -> jax.Array:
        zeros, indices = jax.numpy.zeros((height, size)), size + np.arange(height)
        # As if each rank had sent one row, which are then summed.
        return BACKENDS["numba"].add_gram(zeros, indices, rows, columns).sum(axis=0)

    arguments = jax.device_put((rows, columns))
    for _ in range(5):
        started = time.perf_counter()
        jax.block_until_ready(panel(*arguments))
        times.append(time.perf_counter() - started)
    return 2 * height * size * n_columns / statistics.median(times[1:])


def solve_seconds(sizes: Any, ranks: int, device: Any) -> tuple[float, float]:
    """Return the arithmetic and the messages of the method that `auto` takes."""
    from vmc.parallel import devices
    from vmc.preconditioners import cost

    with devices.planning_for(device):
        work = cost.work(cost.choose_method(sizes, ranks, math.inf, "sample_space"), sizes, ranks)
    n_messages = work.n_messages + 2 * _OTHER_COLLECTIVES * math.log2(ranks)
    n_bytes = work.n_bytes + 4 * 8 * sizes.columns * (1 - 1 / ranks)
    return work.flops / device.flops, cost.Work(0, n_bytes, n_messages).seconds(device)


def two_ranks() -> None:
    """Print the model's step on 2 ranks, from a measurement on 1, beside the measured one."""
    from benchmarks import scaling
    from vmc.parallel.devices import Device

    plan = _plan(scaling.SOLVE_CASE)
    sizes, (whole, update) = (
        _sizes(plan, plan.algorithm.chains.sampler.n_samples),
        step_seconds(plan),
    )
    device = Device(flops=solve_seconds(sizes, 1, Device(flops=1))[0] / update)
    predicted = (whole - update) / 2 + sum(solve_seconds(sizes, 2, device))
    measured = scaling.whole_step(scaling.run(scaling.SOLVE_CASE, 2)[0])
    print("| One rank (s) | Two, by the model | Two, measured |\n|---:|---:|---:|")
    print(f"| {whole:.2f} | {predicted:.2f} | {measured:.2f} |", flush=True)


def many_ranks() -> None:
    """Print the driver's efficiency on CPU cores and on H100s."""
    from vmc.kernels.backends import BACKENDS
    from vmc.parallel import devices
    from vmc.systems.capacity import capacity

    few = N_SAMPLES // max(RANKS)
    plans = [
        _plan(DRIVER, f"sampler.n_samples={n}", f"sampler.n_chains={n}") for n in (few, 2 * few)
    ]
    short, longer = (step_seconds(plan)[0] for plan in plans)
    # What does not grow with the samples is repeated on each rank.
    each = min((longer - short) / few, short / few)
    fixed, sizes = short - few * each, _sizes(plans[0], N_SAMPLES)
    print(f"\nMeasured on one core: {each:.3f} s for each sample, and {fixed:.2f} s for a step.")

    def on_cores(ranks: int) -> tuple[float, ...]:
        n_columns = min(
            sizes.plain_columns // ranks, devices.Device().block_bytes // (8 * sizes.rows)
        )
        device = devices.Device(flops=gram_flops(n_columns))
        return fixed + each * N_SAMPLES / ranks, *solve_seconds(sizes, ranks, device)

    def on_cards(ranks: int) -> tuple[float, ...]:
        with devices.planning_for(card := devices.named_card("h100")):
            samples = each * N_SAMPLES / ranks / capacity().speed
        launches = plans[0].config.sampler.sweep_size * _LAUNCHES_IN_A_CALL * _LAUNCH_SECONDS
        card = dataclasses.replace(card, memory=math.inf)
        return samples + launches, *solve_seconds(
            sizes._replace(backend=BACKENDS["cuda"]), ranks, card
        )

    print("\n| Model | Ranks | Samples (s) | Solver's arithmetic | Messages | Efficiency |")
    print("|---|" + "---:|" * 5)
    for name, parts in {"CPU cores": on_cores, "H100s": on_cards}.items():
        alone = sum(parts(1))
        for ranks, seconds in ((ranks, parts(ranks)) for ranks in RANKS):
            cells = " | ".join(f"{part:.3g}" for part in seconds)
            print(
                f"| {name} | {ranks:,} | {cells} | {alone / sum(seconds) / ranks:.0%} |", flush=True
            )


if __name__ == "__main__":
    os.environ.update(ONE_THREAD)
    vmc.start("cpu")
    two_ranks()
    many_ranks()
