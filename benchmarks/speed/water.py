"""Water's sampling and local energy beside a plain FermiNet: a part of `make bench`.

The plain one is the same network with the same parameters, in JAX alone. Its chains take as many
proposals, and its Laplacian is a loop of jvp over grad. It gets the best of several chunk sizes.
"""

import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

from benchmarks.harness import on_one_core

ATOMS = [["O", 0, 0, 0], ["H", 0.75695, 0.58588, 0], ["H", -0.75695, 0.58588, 0]]
SYSTEM = {"kind": "molecule", "atoms": ATOMS, "unit": "angstrom"}
CHUNK_SIZES = (16, 64, 256)


def seconds_of(function: Callable[[], Any]) -> float:
    """Return the median of three calls, after one that compiles."""
    import jax

    found = []
    for _ in range(4):
        started = time.perf_counter()
        jax.block_until_ready(function())
        found.append(time.perf_counter() - started)
    return statistics.median(found[1:])


def plain_phases(log_psi: Callable[..., Any], electrons: Any, n_proposals: int) -> dict[str, float]:
    """Return the seconds for walkers [n, 3 electrons]. The potential energy comes free."""
    import jax
    import jax.numpy as jnp

    def chain(x: jax.Array, key: jax.Array) -> jax.Array:
        def move(now: Any, key: jax.Array) -> tuple[Any, None]:
            for_the_step, for_the_verdict = jax.random.split(key)
            new = now[0] + 0.05 * jax.random.normal(for_the_step, x.shape)
            value = log_psi(new)
            accept = jnp.log(jax.random.uniform(for_the_verdict)) < 2 * (value - now[1])
            return (jnp.where(accept, new, now[0]), jnp.where(accept, value, now[1])), None

        return jax.lax.scan(move, (x, log_psi(x)), jax.random.split(key, n_proposals))[0][0]

    def kinetic_energy(x: jax.Array, _: jax.Array) -> jax.Array:
        gradient, curvature = jax.linearize(jax.grad(log_psi), x)
        axes = jnp.eye(len(x))
        trace = jax.lax.fori_loop(0, len(x), lambda i, total: total + curvature(axes[i])[i], 0.0)
        return -(trace + gradient @ gradient) / 2

    def best(of_one: Callable[..., jax.Array]) -> float:
        rows = electrons, jax.random.split(jax.random.key(0), len(electrons))
        of_all = jax.jit(
            lambda rows, size: jax.lax.map(lambda row: of_one(*row), rows, batch_size=size),
            static_argnums=1,
        )
        return min(seconds_of(lambda size=size: of_all(rows, size)) for size in CHUNK_SIZES)

    return {"sampling": best(chain), "local_energy": best(kinetic_energy)}


def phases() -> dict[str, dict[str, float]]:
    """Return the seconds of each contender's phases, with the default counts."""
    import jax.numpy as jnp

    from vmc.algorithms.schedules import Progress
    from vmc.job.entry import prepare

    with tempfile.TemporaryDirectory() as unused:
        plan = prepare({"system": SYSTEM, "output": unused}, ["sampler.n_burn_in=2"])
    algorithm, sampler, rows = plan.algorithm, plan.config.sampler, []
    state = algorithm.init(plan.psi)
    for step in range(5):
        state, metrics, _ = algorithm.advance(state, algorithm.controls(Progress(step, 0)))
        rows.append(metrics)
    electrons, nuclei = jnp.split(state.chains.walkers, [3 * plan.system.space.n_fermions], axis=1)
    plain = plain_phases(
        lambda x: state.psi.log_model(jnp.append(x, nuclei[0])[None])[0].real,
        jnp.tile(electrons, (sampler.n_samples // len(electrons), 1)),
        sampler.sweep_size,
    )
    ours = {key: statistics.median(row[f"{key}_seconds"] for row in rows[2:]) for key in plain}
    return {"Plain FermiNet": plain, "vmc": ours}


def first_step(launched: float) -> float:
    """Return the seconds from the launch of a run with only `[system]`, pre-training included."""
    import vmc

    class Clock(vmc.Callback):
        def after_step(self, run: vmc.Run, metrics: dict[str, Any]) -> bool:
            self.seconds = time.time() - launched
            return True

    clock, measure = Clock(), {"n_samples": 1, "observables": []}
    with tempfile.TemporaryDirectory() as folder:
        vmc.solve({"system": SYSTEM, "measure": measure, "output": folder}, callbacks=[clock])
    return clock.seconds


def main() -> None:
    """Print a Markdown table, and the times to the first step."""
    found = on_one_core("benchmarks.speed.water", "phases") or sys.exit(1)
    print("| Contender | Sampling (s) | Local energy (s) | Ratio |\n|---|---:|---:|---:|")
    for name, row in found.items():
        ratio = sum(found["Plain FermiNet"].values()) / sum(row.values())
        print(f"| {name} | {row['sampling']:.2f} | {row['local_energy']:.2f} | {ratio:.1f} |")
    with tempfile.TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache
        for name in ("first", "second"):
            seconds = on_one_core("benchmarks.speed.water", str(time.time())) or sys.exit(1)
            print(f"Launch to the first step, {name} run: {seconds:.0f} s", flush=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case []:
            main()
        case ["phases"]:
            print(json.dumps(phases()))
        case [launched]:
            print(json.dumps(first_step(float(launched))))
