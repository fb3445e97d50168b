"""A scan, or a start from another run, keeps nothing that holds only for the run before."""

import numpy as np
import pytest
from built import dense, system_for

import vmc
from launch import metrics_of, result_of, succeed, write_config
from vmc.config.reading import read_config
from vmc.config.sequences import chained
from vmc.job import entry, sequence
from vmc.parallel.world import world


def ring(kind, size, **keys):
    return {"kind": kind, "lattice": {"kind": "chain", "size": size}} | keys


ISING, HEISENBERG = ring("ising", 4, h=1.0), ring("heisenberg", 6)
PLAIN = {"model": {"kind": "rbm"}}


@pytest.mark.parametrize(
    ("config", "scan", "follows"),
    [
        ({"system": ISING} | PLAIN, {"key": "system.h", "values": [1, 2]}, True),
        ({"system": HEISENBERG}, {"key": "system.j", "values": [1, [1, 0.6]]}, True),
        ({"system": HEISENBERG} | PLAIN, {"key": "system.j", "values": [1, [1, 0.6]]}, False),
        ({"system": HEISENBERG} | PLAIN, {"key": "system.total_sz", "values": [0, 1]}, False),
        ({"system": ring("hubbard", 4, n_up=1, n_down=1)}, {"key": "system.u"}, False),
        ({"system": ISING}, {"key": "system.dissipation.decay"}, True),
        ({"system": ISING}, {"key": "system.n_states", "warm_start": False}, False),
        ({"system": ISING}, {"key": "sampler.n_samples"}, False),
        ({"system": ISING}, {"key": "run.steps"}, False),
        ({"system": ISING}, {"key": "run.steps", "warm_start": True}, True),
    ],
)
def test_which_points_start_from_the_one_before(config, scan, follows):
    given = read_config(config | {"scan": {"values": [1, 2]} | scan})
    first, second = chained(*sequence.checked_parts(given, world()))
    assert second.config.run.init_from == (first.config.output if follows else None)


def test_a_scan_of_the_rate_compares_runs_from_one_start(tmp_path):
    scan = {"key": "optimizer.learning_rate", "values": [0.05, 1e-7]}
    config = {"system": ISING, "sampler": {"kind": "exact"}, "run": {"steps": 20}} | PLAIN
    fast, slow = vmc.solve(config | {"scan": scan, "output": tmp_path}).scan
    # A new model is nearly flat, which has the energy -h for each site.
    assert slow["energy"]["mean"] == pytest.approx(-4, abs=0.02)
    assert fast["energy"]["mean"] < -5
    energies = metrics_of(tmp_path)["energy"]
    assert energies[0] == energies[20]


def test_a_derived_sector_is_derived_again_unless_it_was_set(tmp_path):
    first = {"system": HEISENBERG, "sampler": {"kind": "exact"}, "run": {"steps": 1}}
    vmc.solve(first | {"output": tmp_path / "first"})
    start = first | {"run": {"steps": 1, "init_from": tmp_path / "first"}}

    def origin_and_momentum(*settings):
        restorer = entry.restorer_for(start | {"output": tmp_path / "second"}, settings)
        return restorer.origin.source is not None, restorer.plan.config.model.momentum

    # By Marshall's rule, the momentum is pi times the number of down spins.
    assert origin_and_momentum("system.j=2") == (True, [3])
    assert origin_and_momentum("system.j=-1") == (False, [0])
    labels = "model.momentum=3", "model.irrep=0", "model.spin_flip=-1"
    assert origin_and_momentum("system.j=[1, 0.6]", *labels) == (True, [3])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("size", "key", "values", "exact"),
    [
        (8, "system.j", [[1, 0], [1, 0.6]], [-14.604374, -12.366945]),
        (10, "system.total_sz", [0, 1], [-18.061785, -16.368829]),
    ],
)
def test_a_scan_finds_the_sector_of_each_point(tmp_path, size, key, values, exact):
    config = {"system": ring("heisenberg", size), "scan": {"key": key, "values": values}}
    config |= {"run": {"steps": 300}, "output": tmp_path}
    result = vmc.solve(config)
    np.testing.assert_allclose([p["energy"]["mean"] for p in result.scan], exact, rtol=1e-4)
    assert vmc.solve(config).scan == result.scan


@pytest.mark.slow
@pytest.mark.mpi
@pytest.mark.one_mpi
def test_a_scan_across_a_level_crossing_does_not_depend_on_the_rank_count(tmp_path):
    config = {
        "system": HEISENBERG,
        "sampler": {"n_samples": 68, "n_chains": 17},
        "run": {"steps": 10},
        "scan": {"key": "system.j", "values": [1, [1, 0.8]]},
    }
    path = write_config(tmp_path / "c.toml", config | {"output": "three"})
    succeed("-m", "vmc.run", path, ranks=3)
    one = vmc.solve(config | {"output": tmp_path / "one"})
    for ours, theirs in zip(one.scan, result_of(tmp_path / "three")["scan"], strict=True):
        assert theirs["energy"]["mean"] == pytest.approx(ours["energy"]["mean"], abs=1e-6)


@pytest.mark.slow
def test_a_real_model_trains_in_a_sector_with_signs(tmp_path):
    """A scan hands on such a model if the user keeps it in the first point's sector."""
    model = {"dtype": "real", "alpha": 1, "momentum": 3, "irrep": 0, "spin_flip": 0}
    config = {"system": HEISENBERG | {"total_sz": 1}, "model": model, "sampler": {"n_samples": 16}}
    for kernels in ("auto", "general"):
        run = {"steps": 3, "kernels": kernels}
        vmc.solve(config | {"run": run, "output": tmp_path / kernels})
    fast, plain = (metrics_of(tmp_path / name) for name in ("auto", "general"))
    for name in ("energy", "gradient_norm"):
        np.testing.assert_allclose(fast[name], plain[name], atol=1e-7)


@pytest.mark.slow
def test_an_unprojected_state_is_not_followed_across_a_level_crossing(tmp_path):
    """At J2 = J1 / 2, the ground state of this ring changes its momentum from pi to 0."""
    config = {"model": {"kind": "rbm", "dtype": "complex"}, "run": {"steps": 300}}
    config["sampler"] = {"kind": "exact"}
    first = vmc.solve(config | {"system": ring("heisenberg", 6), "output": tmp_path / "first"})
    assert first.energy.mean == pytest.approx(-11.211103, rel=1e-4)
    config["run"] = {"steps": 300, "init_from": tmp_path / "first"}
    for j2, is_kept in ((0.6, False), (0.2, True)):
        table = ring("heisenberg", 6, j=[1, j2])
        result = vmc.solve(config | {"system": table, "output": tmp_path / str(j2)})
        system = system_for(table)
        exact = np.linalg.eigvalsh(dense(system.hamiltonian, system.space))[0]
        assert result.energy.mean == pytest.approx(exact, rel=1e-3)
        assert is_kept or "A new start ended lower" in (result.output / "run.log").read_text()
