"""Spectra against diagonalisation: in a subspace, summed or sampled, and in real time."""

import csv
import io
import os
import signal

import numpy as np
import pytest
from built import ring_of, system_for
from scipy.linalg import expm
from test_clusters import kondo

import vmc
from benchmarks.survey.exact.basis import Basis
from benchmarks.survey.exact.sites import Sites
from benchmarks.survey.exact.spectral import Spectrum
from benchmarks.survey.exact.states import Model
from benchmarks.survey.graphs import chain
from benchmarks.survey.short_forms import heisenberg_model, hubbard_model, ising_model
from launch import result_of, succeed, write_config
from tiers import cases
from vmc.algorithms.spectrum import phases
from vmc.cli.main import main
from vmc.measure.final import Subject
from vmc.models.table import table_of
from vmc.parallel.communicator import single_process
from vmc.phase import Journal, carry_out
from vmc.samplers.chains import Chains
from vmc.samplers.exact import ExactSum
from vmc.stats import Stats
from vmc.systems.diagonalization import Diagonalization
from vmc.systems.excitations import Excitations

RING = ring_of(8, "heisenberg", j=[1, 0.3])
HUBBARD = ring_of(6, "hubbard", u=4, n_up=3, n_down=3)


def magnet(name, n_sites=8, j=(1, 0.3)):
    both = Basis(Sites("spin", n_sites), [{n_sites // 2 + k for k in (-1, 0, 1)}])
    return Spectrum(heisenberg_model(chain(n_sites, True), j), name, both)


def electrons(name):
    both = Basis(Sites("electron", 6), [{2, 3, 4}, {3}])
    return Spectrum(hubbard_model(chain(6, True), [1], 4, 3, 3), name, both)


def ising():
    return Spectrum(model := ising_model(chain(6, True), [-1], 1.5), "X", model.basis)


def bosons():
    graph, sites = chain(5, True), Sites("boson", 5, 3)
    products = graph.on_bonds([-1], (1, "bdag(i) b(j)"), (1, "bdag(j) b(i)"))
    products += graph.on_sites((1.5, "n(i) n(i)"), (-1.5, "n(i)"))
    model = Model.of(Basis(sites, [{4}]), products, graph.geometry)
    return Spectrum(model, "bdag", Basis(sites, [{4, 5}]))


CASES = {
    "spins along z": (RING, lambda: magnet("Z")),
    "spins along x": (RING, lambda: magnet("Sx")),
    "a field": (ring_of(6, "ising", j=-1, h=1.5), ising),
    "an electron less": (HUBBARD, lambda: electrons("c_up")),
    "an electron more": (HUBBARD, lambda: electrons("cdag_up")),
    "densities": (HUBBARD, lambda: electrons("n")),
    "a boson more": (ring_of(5, "bose_hubbard", u=3, n_particles=4, n_max=2), bosons),
}


def on_the_exact_state(table, name, size=None, exchanges=0, is_tabulated=True):
    """Return the entries of the exact ground state: by Lanczos, or in a basis of that size."""
    system = system_for(table)
    (energy,), level = (exact := Diagonalization(system)).energies(1), exact.lowest_level()
    chains = Chains(ExactSum(system.space), 0, single_process())
    subject = Subject(table_of(system.space, level[:, 0]), chains, chains.scatter())
    subspace = Excitations(system, name, None).subspace(size or 1, exchanges)
    facts = Stats(energy, 0, 0, 0, 1), system.energy_scale, 0
    question = phases.Question(system.hamiltonian, subspace, *facts)
    if size is None:
        phase = phases.SummedSpectrum("spectrum", subject, question, None)
    else:
        length = phases.Length(96 * system.space.n_states, np.inf, False)
        phase = phases.SampledSpectrum("spectrum", subject, question, length, is_tabulated)
    return phase.result(carry_out(phase, Journal()))


@pytest.mark.parametrize("name", CASES)
def test_a_complete_basis_has_every_pole_and_weight(name):
    table, exact = CASES[name][0], CASES[name][1]()
    for entry in on_the_exact_state(table, exact.operator):
        poles, weights = exact.at(np.array(entry["q"]))
        found = np.array([entry[key]["mean"] for key in ("poles", "weights")])
        # The rounding of a weight that small moves its pole.
        np.testing.assert_allclose(
            found[:, found[1] > 1e-7], np.array([poles, weights])[:, weights > 1e-7], atol=1e-8
        )
        assert entry["is_complete"]
        assert not entry["faults"]


def test_the_ring_of_twelve_has_its_published_figures():
    entries = on_the_exact_state(ring_of(12, "heisenberg"), "Z")
    for m, expected in {
        6: (3.931635, 9.577584, 1.423390, 3.312556),
        3: (0.678741, 4.788792, 6.906387, 0.629269),
    }.items():
        rules, lowest = (
            entries[m]["sum_rules"],
            (entries[m][k]["mean"][0] for k in ("poles", "weights")),
        )
        found = rules["weight"]["mean"], rules["first_moment"]["mean"], *lowest
        assert found == pytest.approx(expected, abs=1e-6)


def test_one_operator_gives_the_single_mode():
    entry = on_the_exact_state(ring_of(12, "heisenberg"), "Z", size=1)[6]
    assert entry["poles"]["mean"] == pytest.approx([2.436031], abs=1e-6)


def test_three_spins_alone_leave_a_pole_high_and_say_so():
    entry = on_the_exact_state(ring_of(12, "heisenberg"), "Z", size=16)[6]
    assert 1.005 < entry["poles"]["mean"][0] / 1.423390 < 1.1
    assert "unproven" in entry["faults"]


@pytest.mark.parametrize(
    "name", cases(CASES, slow_ones=["an electron more", "densities", "spins along x"])
)
def test_moved_samples_give_the_lowest_poles_and_the_sum_rules(name):
    table, exact = CASES[name][0], CASES[name][1]()
    for entry in on_the_exact_state(table, exact.operator, size=64, exchanges=12):
        poles, weights = exact.at(np.array(entry["q"]))
        rules = entry["sum_rules"]
        for key, right in {"weight": weights.sum(), "first_moment": weights @ poles}.items():
            assert rules[key]["mean"] == pytest.approx(right, abs=5 * rules[key]["error"] + 1e-9)
        if len(weights) and weights[0] > 0.05:
            assert entry["poles"]["mean"][0] == pytest.approx(poles[0], abs=0.02, rel=0.01)
            assert entry["weights"]["mean"][0] == pytest.approx(weights[0], rel=0.06)


def test_the_kernels_ratios_give_the_numbers_of_a_table():
    table = ring_of(8, "heisenberg")
    one, other = (on_the_exact_state(table, "Z", 16, 8, each)[4] for each in (True, False))
    assert one["poles"]["mean"] == pytest.approx(other["poles"]["mean"], rel=1e-7)


@pytest.mark.parametrize("size", [None, 12])
def test_twisted_free_fermions_have_one_pole_of_the_weight_one(size):
    table = ring_of(6, "tv", v=0, n_fermions=2)
    table["lattice"]["twist"] = 0.2
    entries = on_the_exact_state(table, "cdag", size, exchanges=2)
    levels = np.sort(-2 * np.cos(2 * np.pi * (np.arange(6) + 0.2) / 6))
    found = sorted(
        (e["poles"]["mean"][0], e["weights"]["mean"][0], sum(e["weights"]["mean"][1:]))
        for e in entries
        if e["poles"]["mean"]
    )
    poles, weights, rest = np.transpose(found)
    assert poles == pytest.approx(levels[2:], abs=2e-3 if size else 1e-8)
    assert weights == pytest.approx(1, abs=0.1 if size else 1e-8)
    assert rest == pytest.approx(0, abs=0.01 if size else 1e-8)


def test_a_cell_of_two_kinds_has_the_same_poles_both_ways():
    table = kondo(3, n_fermions=3, parameters={"J": 3})
    summed, sampled = (on_the_exact_state(table, "Sz", size, 16)[1] for size in (None, 64))
    total = sampled["sum_rules"]["weight"]
    assert total["mean"] == pytest.approx(
        summed["sum_rules"]["weight"]["mean"], abs=5 * total["error"]
    )
    assert sampled["poles"]["mean"][0] > summed["poles"]["mean"][0] - 0.02


SMALL = {
    "system": RING,
    "model": {"kind": "rbm", "alpha": 2, "dtype": "complex", "momentum": [0], "spin_flip": 1},
    "run": {"steps": 150},
    "sampler": {"n_samples": 512, "n_chains": 128},
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A stored run, to which the table is added later."""
    config = SMALL | {"output": tmp_path_factory.mktemp("spectrum") / "run"}
    steps = vmc.solve(config).steps
    result = vmc.solve(
        config | {"spectrum": {"operator": "Sp", "n_samples": 30_000, "basis_size": 48}}
    )
    assert result.steps == steps
    return result


def test_a_stored_run_gets_its_spectrum(run):
    exact = magnet("Sp")
    assert [entry["momentum"] for entry in run.spectrum] == [[m] for m in range(8)]
    assert not run.spectrum[0]["poles"]["mean"]
    for entry in run.spectrum[1:]:
        poles, weights = exact.at(np.array(entry["q"]))
        assert entry["poles"]["mean"][0] == pytest.approx(poles[0], rel=0.01)
        assert entry["weights"]["mean"][0] == pytest.approx(weights[0], rel=0.05)
        assert 0 < entry["poles"]["error"][0] < 0.01 * poles[0]


def test_the_table_and_the_report_show_the_poles(run, capsys):
    assert main(["table", "--csv", str(run.output)]) == 0
    rows = {row["point"]: row for row in csv.DictReader(io.StringIO(capsys.readouterr().out))}
    assert float(rows["X"]["pole"]) == run.spectrum[4]["poles"]["mean"][0]
    assert main(["report", str(run.output)]) == 0
    assert "<figcaption>Spectrum of Sp" in (run.output / "report.html").read_text()


def test_a_run_that_sums_over_its_states_has_a_complete_basis(tmp_path):
    config = {"system": ring_of(6, "ising", j=-1, h=1.5), "model": {"kind": "amplitudes"}}
    result = vmc.solve(
        config | {"spectrum": {"operator": "X", "momenta": [[2]]}, "output": tmp_path}
    )
    poles, weights = ising().at(np.array([2 * np.pi / 3]))
    assert result.spectrum[0]["poles"]["mean"][0] == pytest.approx(poles[0], rel=1e-3)
    assert result.spectrum[0]["weights"]["mean"][0] == pytest.approx(weights[0], rel=2e-2)


@pytest.mark.mpi
def test_one_rank_and_three_give_the_same_spectrum_across_a_stop(tmp_path):
    config = {"system": ring_of(6, "heisenberg"), "model": {"kind": "rbm", "alpha": 1}}
    config |= {"run": {"steps": 20}, "sampler": {"n_samples": 64, "n_chains": 16}}
    config["spectrum"] = {
        "operator": "Z",
        "momenta": [[2], [3]],
        "n_samples": 4000,
        "basis_size": 8,
    }
    whole = vmc.solve(config | {"output": tmp_path / "one"}).spectrum
    advance = phases.SampledSpectrum.advance

    def until_a_signal(self, state, key):
        if state.replicated.n_batches == 30:
            os.kill(os.getpid(), signal.SIGTERM)
        return advance(self, state, key)

    path = write_config(tmp_path / "three.toml", config | {"output": "three"})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(phases.SampledSpectrum, "advance", until_a_signal)
        with pytest.raises(vmc.StoppedError):
            vmc.solve(path)
    succeed("-m", "vmc.run", path, ranks=3)
    for one, three in zip(whole, result_of(tmp_path / "three")["spectrum"], strict=True):
        for key in ("poles", "weights"):
            np.testing.assert_allclose([*three[key].values()], [*one[key].values()], rtol=1e-5)


@pytest.mark.parametrize("op", ["Z", "X"])
def test_a_kick_starts_the_exact_response(op, tmp_path):
    model, kick = (
        ising_model(chain(6, True), [-1], 1.5),
        [{"c": 0.2, "op": f"{op}(i)", "on": "sites", "cosine": 1}],
    )
    config = {"system": ring_of(6, "ising", j=-1, h=1.5), "output": tmp_path}
    series = vmc.solve(config | {"evolve": {"time": 0.5, "kick": kick}}).evolution
    k = model.basis.matrix(
        (0.2 * np.cos(np.pi * i / 3), f"{op}(i)", [i]) for i in range(6)
    ).toarray()
    states = model.evolved(expm(1j * k) @ model.lowest()[0].vectors[:, 0], np.array(series["time"]))
    expected = [np.vdot(each.vectors, k @ each.vectors).real for each in states]
    assert np.ptp(expected) > 0.05
    assert series["observables"]["kick"]["mean"] == pytest.approx(expected, abs=5e-4)


@pytest.mark.slow
@pytest.mark.parametrize("model", [{}, {"kind": "rbm", "alpha": 3}])
def test_the_two_ways_agree_on_the_ring_of_twelve(model, tmp_path):
    size, time = 0.01, 0.5 if model else 6
    kick = [{"c": size, "op": "Z(i)", "on": "sites", "cosine": [6]}]
    config = {"system": ring_of(12, "heisenberg"), "model": model, "output": tmp_path}
    series = vmc.solve(config | {"evolve": {"time": time, "kick": kick}}).evolution
    entry = on_the_exact_state(config["system"], "Z", 64, 12)[6]
    poles, weights = (
        np.array(entry["poles"]["mean"]),
        12 * size**2 * np.array(entry["weights"]["mean"]),
    )
    expected = 2 * np.sin(np.outer(series["time"], poles)) @ weights
    found = np.array(series["observables"]["kick"]["mean"])
    assert found - found[0] == pytest.approx(expected, abs=0.05 * expected.max())
    if not model:
        response = series["response"]
        assert response["omega"][np.argmax(response["mean"])] == pytest.approx(poles[0], abs=0.07)
        area = np.trapezoid(response["mean"], response["omega"])
        assert area == pytest.approx(weights.sum(), rel=0.03)


def kicked(*terms):
    return {"evolve": {"time": 1, "kick": [*terms]}}


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"spectrum": {}}, "spectrum.operator is missing"),
        (
            {"spectrum": {"operator": "c_up"}},
            "spectrum.operator: a spin site has no operator 'c_up'",
        ),
        ({"spectrum": {"operator": "Z", "momenta": [[1, 0]]}}, "has no momentum [1, 0]"),
        ({"spectrum": {"operator": "Z", "momenta": [[8]]}}, "has no momentum [8]"),
        ({"spectrum": {"operator": "Z", "momenta": [[0.5]]}}, "spectrum.momenta must be a whole"),
        (
            {
                "spectrum": {"operator": "Z"},
                "system": RING | {"lattice": RING["lattice"] | {"periodic": False}},
            },
            "needs translations",
        ),
        ({"spectrum": {"operator": "Z"}, "system": RING | {"n_states": 2}}, "one ground state"),
        (kicked({"op": "Z(i) Z(j)", "on": 1}), "evolve.kick[0] acts on several sites"),
        (kicked({"op": "Sp(i)", "on": "sites"}), "must be Hermitian"),
        (kicked({"op": "X(i)", "on": [[0]]}), "does not conserve the sector"),
        (kicked({"op": "Z(i)", "on": [[0]]}) | {"model": {"momentum": [0]}}, "evolve.kick breaks"),
    ],
)
def test_bad_input_is_refused_before_any_training(tables, message, tmp_path, capsys):
    path = write_config(tmp_path / "bad.toml", {"system": RING, "output": "out"} | tables)
    assert main(["run", str(path)]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out" / "checkpoints").exists()
