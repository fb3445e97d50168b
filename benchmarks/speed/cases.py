"""The same problems, stated once for vmc and once for NetKet."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from benchmarks.references import on_lattice

LEARNING_RATE, DIAG_SHIFT = 0.01, 0.01


class Case(NamedTuple):
    """A config, the same problem as NetKet's (Hamiltonian, sampler, model), and our variants."""

    title: str
    config: dict[str, Any]
    in_netket: Callable[[], tuple[Any, Any, Any]] | None
    variants: dict[str, list[str]]
    """Each variant's name, and its settings as for --set."""
    n_steps: int = 5


def _rbm_case(system: dict[str, Any], n_samples: int = 1024, n_chains: int = 256) -> Case:
    def in_netket() -> tuple[Any, Any, Any]:
        import netket as nk

        graph, chains = nk.graph.Square(10), {"n_chains": n_chains, "sweep_size": 100}
        if system["kind"] == "ising":
            hilbert = nk.hilbert.Spin(0.5, 100)
            hamiltonian = nk.operator.IsingJax(hilbert, graph, h=system["h"])
            sampler = nk.sampler.MetropolisLocal(hilbert, **chains)
        else:
            hilbert = nk.hilbert.Spin(0.5, 100, total_sz=0)
            hamiltonian = nk.operator.Heisenberg(hilbert, graph).to_jax_operator()
            sampler = nk.sampler.MetropolisExchange(hilbert, graph=graph, **chains)
        return hamiltonian, sampler, nk.models.RBM(alpha=4, param_dtype=float)

    config = {
        "system": system | {"lattice": {"kind": "square", "size": [10, 10]}},
        "model": {"kind": "rbm", "alpha": 4, "dtype": "real", "bias": True, "symmetry": "none"},
        "sampler": {
            "n_samples": n_samples,
            "n_chains": n_chains,
            "sweep_size": 100,
            "n_discard": 0,
        },
        "optimizer": {"kind": "sr", "learning_rate": LEARNING_RATE, "diag_shift": DIAG_SHIFT},
    }
    return Case(
        f"10x10 {system['kind'].title()}, real RBM",
        config,
        in_netket,
        {"default kernels": [], "JAX kernels": ["run.kernels=jax"]},
        n_steps=15,
    )


def _cnn_case(n_samples: int = 512, n_chains: int = 256) -> Case:
    def in_netket() -> tuple[Any, Any, Any]:
        import netket as nk

        from vmc.models.cnn import CNN
        from vmc.spaces.grid import Grid

        graph = nk.graph.Square(6, max_neighbor_order=2)
        hilbert = nk.hilbert.Spin(0.5, 36, total_sz=0)
        hamiltonian = nk.operator.Heisenberg(hilbert, graph, J=[1, 0.5], sign_rule=[True, False])
        sampler = nk.sampler.MetropolisExchange(
            hilbert, graph=graph, n_chains=n_chains, sweep_size=36
        )
        # NetKet takes several times as long with flax's own convolutions.
        return hamiltonian.to_jax_operator(), sampler, CNN(Grid((6, 6), (True, True)))

    config = {
        "system": {"kind": "heisenberg", "lattice": {"kind": "square", "size": 6}, "j": [1, 0.5]},
        "sampler": {"n_samples": n_samples, "n_chains": n_chains, "sweep_size": 36, "n_burn_in": 2},
        "optimizer": {"kind": "sr", "learning_rate": LEARNING_RATE, "diag_shift": DIAG_SHIFT},
    }
    ours = "kind='cnn', width=8, depth=2, symmetry='translation', momentum=[0, 0], spin_flip=0"
    settings = [f"model={{{ours}}}"]
    return Case(
        "6x6 J1-J2, CNN",
        config,
        in_netket,
        {"default kernels": settings, "general path": [*settings, "run.kernels=general"]},
        3,
    )


def _projected_case() -> Case:
    def in_netket() -> tuple[Any, Any, Any]:
        import netket as nk

        from benchmarks.speed.plain_models import ProjectedRBM

        hamiltonian, sampler, _ = plain.in_netket()
        return hamiltonian, sampler, ProjectedRBM(nk.graph.Square(6).translation_group())

    plain = _cnn_case()
    model = {"alpha": 1, "dtype": "complex", "bias": True, "momentum": [0, 0], "spin_flip": 0}
    config = plain.config | {"model": model, "sampler": plain.config["sampler"] | {"power": 2}}
    return Case("6x6 J1-J2, complex projected RBM", config, in_netket, {"default kernels": []}, 3)


def _hubbard_case() -> Case:
    def in_netket() -> tuple[Any, Any, Any]:
        import netket as nk
        import netket.experimental as nkx

        from benchmarks.speed.plain_models import SlaterJastrow

        graph = nk.graph.Square(4)
        hilbert = nk.hilbert.SpinOrbitalFermions(16, s=0.5, n_fermions_per_spin=(5, 5))
        hamiltonian = nkx.operator.FermiHubbardJax(hilbert, graph, t=1.0, U=8.0)
        sampler = nk.sampler.MetropolisFermionHop(hilbert, graph=graph, n_chains=256, sweep_size=32)
        return hamiltonian, sampler, SlaterJastrow(hilbert)

    system = {"kind": "hubbard", "u": 8, "n_up": 5, "n_down": 5}
    config = {
        "system": system | {"lattice": {"kind": "square", "size": 4}},
        "model": {"kind": "jastrow"},
        "sampler": {"n_samples": 1024, "n_chains": 256, "sweep_size": 32},
        "optimizer": {"kind": "sr", "learning_rate": LEARNING_RATE, "diag_shift": DIAG_SHIFT},
    }
    return Case("4x4 Hubbard, Slater-Jastrow", config, in_netket, {"low-rank updates": []})


def _levels_case(
    title: str, system: dict[str, Any], in_netket: Callable[[Any], tuple[Any, Any]]
) -> Case:
    """NetKet runs the same flax module: an RBM with a weight for each level of each site."""

    def whole() -> tuple[Any, Any, Any]:
        import netket as nk

        from vmc.models.rbm import RBM
        from vmc.models.unary import Unary
        from vmc.spaces.foreign import levels_in

        hamiltonian, graph = in_netket(nk)
        hilbert, levels = hamiltonian.hilbert, levels_in(hamiltonian.hilbert)
        assert levels is not None
        # NetKet's cheapest rule, though it keeps the count of each level, and so misses states.
        sampler = nk.sampler.MetropolisExchange(hilbert, graph=graph, n_chains=256, sweep_size=64)
        return hamiltonian.to_jax_operator(), sampler, Unary(RBM(4.001 / levels.width), levels, 64)

    config = {
        "system": system,
        "model": {"kind": "rbm", "alpha": 4, "dtype": "real", "bias": True, "symmetry": "none"},
        # Half of our proposals leave the levels and cost nothing, so there are twice as many.
        "sampler": {"n_samples": 1024, "n_chains": 256, "sweep_size": 128},
        "optimizer": {"kind": "sr", "learning_rate": LEARNING_RATE, "diag_shift": DIAG_SHIFT},
    }
    return Case(title, config, whole, {"default kernels": []})


def _spin_one(nk: Any) -> tuple[Any, Any]:
    z, up, graph = np.diag([1.0, 0, -1]), np.diag([2**0.5] * 2, 1), nk.graph.Chain(64)
    bond = np.kron(z, z) - (np.kron(up, up.T) + np.kron(up.T, up)) / 2
    return nk.operator.GraphOperator(
        nk.hilbert.Spin(1, 64, total_sz=0), graph, bond_ops=[bond]
    ), graph


def _bosons(nk: Any) -> tuple[Any, Any]:
    graph = nk.graph.Square(8)
    return nk.operator.BoseHubbard(nk.hilbert.Fock(3, 64, n_particles=64), graph, U=4), graph


def _network_case(size: int, j: list[float], sweep_size: int, **model: Any) -> Case:
    config = {
        "system": on_lattice("heisenberg", "square", [size, size], j=j),
        "model": model,
        "sampler": {"n_samples": 4096, "n_chains": 4096, "sweep_size": sweep_size, "n_burn_in": 2},
    }
    title = f"{size}x{size} {'J1-J2' if len(j) > 1 else 'Heisenberg'}, {model['kind']}"
    return Case(title, config, None, {"default kernels": []}, 6)


def _pairs_case(size: int) -> Case:
    sector = {"symmetry": "full", "momentum": [0, 0], "irrep": 0, "spin_flip": 1}
    model = {"kind": "pair_product", "sublattice": [], "start": "d_wave"} | sector
    return _network_case(size, [1, 0.5], size**2 + 1, **model)


def _pair_backflow_case() -> Case:
    sizes = {"width": 64, "depth": 16, "symmetry": "none", "spin_flip": 0, "start": "stripes_4"}
    config = {
        "system": on_lattice("hubbard", "square", [8, 8], u=8, n_up=28, n_down=28),
        "model": {"kind": "pair_backflow"} | sizes,
        "sampler": {"n_samples": 4096, "n_chains": 4096, "n_burn_in": 2},
    }
    return Case("8x8 Hubbard, pair_backflow", config, None, {"default kernels": []}, 6)


def _nitrogen_case() -> Case:
    atoms = [["N", 0, 0, 0], ["N", 0, 0, 2.068]]
    config = {
        "system": {"kind": "molecule", "atoms": atoms, "unit": "bohr", "spin": 0},
        "model": {"kind": "ferminet", "width": 96, "depth": 3, "pretrain_steps": 0},
        "sampler": {"n_samples": 4096, "n_chains": 4096, "sweep_size": 22},
    }
    return Case("N2, ferminet", config, None, {"default kernels": []}, 6)


_EXCHANGE = {"site": {"kind": "spin"}, "terms": [{"c": 4, "op": "S(i).S(j)", "on": 1}]}
CASES = {
    "heisenberg": _rbm_case({"kind": "heisenberg"}),
    "ising": _rbm_case({"kind": "ising", "h": 3.044}),
    "cnn": _cnn_case(),
    "projected": _projected_case(),
    "hubbard": _hubbard_case(),
    "terms": _rbm_case({"kind": "terms"} | _EXCHANGE),
    "spin_one": _levels_case(
        "64 spins 1, real RBM", on_lattice("heisenberg", "chain", [64], s=1, j=0.25), _spin_one
    ),
    "bosons": _levels_case(
        "8x8 Bose-Hubbard, real RBM",
        on_lattice("bose_hubbard", "square", [8, 8], u=4, n_particles=64, n_max=3),
        _bosons,
    ),
}
# With a chain for each sample, which suits both sides on a card.
GPU_CASES = {
    "heisenberg-gpu": _rbm_case({"kind": "heisenberg"}, 4096, 4096),
    "cnn-gpu": _cnn_case(4096, 4096)._replace(n_steps=15),
    "cnn-16-gpu": _network_case(
        16, [1.0], 129, kind="cnn", width=16, depth=2, momentum=[0, 0], spin_flip=0
    ),
    "resnet-gpu": _network_case(10, [1, 0.5], 100, kind="resnet", width=32, depth=8),
    "vit-gpu": _network_case(10, [1, 0.5], 100, kind="vit", width=72, depth=4, heads=12),
    "pairs-6-gpu": _pairs_case(6),
    "pairs-10-gpu": _pairs_case(10),
    "pair-backflow-gpu": _pair_backflow_case(),
    "nitrogen-gpu": _nitrogen_case(),
}
