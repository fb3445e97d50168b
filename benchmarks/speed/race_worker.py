"""One job of `race.py`. It prints each step's energy, until FOLDER holds a file `stop`.

Usage: python -m benchmarks.speed.race_worker CASE CONTENDER FOLDER
"""

import sys
from pathlib import Path
from typing import Any

from benchmarks.speed.cases import CASES, DIAG_SHIFT, LEARNING_RATE

NETKET_MODELS = ("its RBMSymm", "our CNN")
SAMPLES = {"vmc": 256, "its RBMSymm": 512, "our CNN": 256}


def run_vmc(case: str, folder: Path) -> None:
    """Run the case's config, or else only a `[system]`, with all its usual output."""
    import vmc

    vmc.start()

    class Printing(vmc.Callback):
        def after_step(self, run: vmc.Run, metrics: dict[str, Any]) -> bool:
            if run.rank == 0:
                print("ENERGY", metrics["energy"], flush=True)
            return (folder / "stop").exists()

    system = {"kind": "heisenberg", "lattice": {"kind": "square", "size": 6}}
    config = CASES[case].config if case in CASES else {"system": system}
    vmc.solve(
        config | {"output": folder / "out", "measure": {"n_samples": 1}}, callbacks=[Printing()]
    )


def accurate_driver(name: str, j2: float = 0.0, n_steps: int = 400) -> Any:
    """NetKet's best settings that we know: SPRING, with the rates that serve the engine."""
    import jax
    import netket as nk
    import optax

    graph, hilbert = nk.graph.Square(6), nk.hilbert.Spin(0.5, 36, total_sz=0)
    if name == "our CNN":
        from vmc.models.cnn import CNN
        from vmc.spaces.grid import Grid

        model: Any = CNN(Grid((6, 6), (True, True)), complex_output=j2 > 0)
    else:
        model = nk.models.RBMSymm(
            graph.translation_group(),
            alpha=8,
            param_dtype=complex,
            use_hidden_bias=False,
            use_visible_bias=False,
            kernel_init=jax.nn.initializers.normal(0.02),
        )
    sampler = nk.sampler.MetropolisExchange(hilbert, graph=graph, n_chains=256, sweep_size=37)
    state = nk.vqs.MCState(
        sampler, model, n_samples=SAMPLES[name], n_discard_per_chain=0, seed=0, sampler_seed=0
    )
    state.chunk_size = 256 if name == "our CNN" else None
    hamiltonian = nk.operator.Heisenberg(hilbert, graph)
    if j2:
        both = nk.graph.Square(6, max_neighbor_order=2)
        hamiltonian = nk.operator.Heisenberg(hilbert, both, J=[1, j2], sign_rule=[True, False])
    # Its steps have no bound on their length, so the rate must start low.
    rate = optax.warmup_cosine_decay_schedule(0.002, 0.0125, 15, n_steps, 0.002)
    return nk.driver.VMC_SR(
        hamiltonian.to_jax_operator(),
        optax.sgd(rate),
        variational_state=state,
        diag_shift=optax.exponential_decay(1e-2, n_steps, 1e-2, end_value=1e-4),
        momentum=0.8,
        use_ntk=True,
        on_the_fly=False,
    )


def run_netket(case: str, contender: str, folder: Path) -> None:
    """Take NetKet's steps."""
    import netket as nk

    if case in CASES:
        hamiltonian, sampler, model = CASES[case].in_netket()
        n_samples = CASES[case].config["sampler"]["n_samples"]
        state = nk.vqs.MCState(sampler, model, n_samples=n_samples, n_discard_per_chain=0, seed=0)
        sr = nk.optimizer.SR(nk.optimizer.qgt.QGTOnTheFly, diag_shift=DIAG_SHIFT)
        optimizer = nk.optimizer.Sgd(LEARNING_RATE)
        driver = nk.driver.VMC(hamiltonian, optimizer, variational_state=state, preconditioner=sr)
    else:
        driver = accurate_driver(contender)

    def printing(step: int, log: dict[str, Any], driver: Any) -> bool:
        print("ENERGY", log["Energy"].mean.real, flush=True)
        return not (folder / "stop").exists()

    driver.run(10**6, out=None, show_progress=False, callback=printing)


if __name__ == "__main__":
    case, contender, folder = sys.argv[1:]
    if contender == "vmc":
        run_vmc(case, Path(folder))
    else:
        run_netket(case, contender, Path(folder))
