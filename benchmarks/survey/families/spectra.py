"""Spectral functions of spins, bosons and fermions, at two random momenta."""

from benchmarks.survey.draws import Draw, Setting, Tables
from benchmarks.survey.exact.basis import Basis
from benchmarks.survey.exact.sites import Sites
from benchmarks.survey.exact.spectral import Spectrum
from benchmarks.survey.exact.states import Model
from benchmarks.survey.graphs import chain, torus
from benchmarks.survey.short_forms import heisenberg_model, hubbard_model, ising_model


def _magnet(setting: Setting) -> tuple[Tables, Spectrum]:
    graph = chain(setting.one_of(*setting.sizes(12)) // 2 * 2, True)
    graph = torus("square", 3, 4) if 12 in setting.sizes() and setting.one_of(0, 0, 1) else graph
    j, name = [setting.unit, setting.coupling(-0.5, 0.4)], setting.one_of("Z", "Sz", "Sp")
    both = Basis(
        Sites("spin", graph.n_sites), [{graph.n_sites // 2 + k for k in (0, name == "Sp")}]
    )
    system = {"kind": "heisenberg", "lattice": graph.table, "j": j}
    return system, Spectrum(heisenberg_model(graph, j), name, both)


def _ising(setting: Setting) -> tuple[Tables, Spectrum]:
    graph, j, h = chain(setting.n_sites(10), True), setting.signed(0.5), setting.coupling(1.1, 3)
    model = ising_model(graph, [j], h)
    system = {"kind": "ising", "lattice": graph.table, "j": j, "h": h}
    return system, Spectrum(model, setting.one_of("X", "Z"), model.basis)


def _hubbard(setting: Setting) -> tuple[Tables, Spectrum]:
    graph, u = chain(6, True), setting.coupling(1, 8)
    name, more = setting.one_of(("c_up", -1), ("cdag_up", 1), ("n", 0), ("Sz", 0))
    system = {"kind": "hubbard", "lattice": graph.table, "t": setting.unit, "u": u}
    model, both = (
        hubbard_model(graph, [setting.unit], u, 3, 3),
        Basis(Sites("electron", 6), [{3, 3 + more}, {3}]),
    )
    return system | {"n_up": 3, "n_down": 3}, Spectrum(model, name, both)


def _bosons(setting: Setting) -> tuple[Tables, Spectrum]:
    graph, u, count = chain(6, True), setting.coupling(1, 8), setting.one_of(4, 6)
    name, more = setting.one_of(("b", -1), ("bdag", 1), ("n", 0))
    products = graph.on_bonds([-setting.unit], (1, "bdag(i) b(j)"), (1, "bdag(j) b(i)"))
    products += graph.on_sites((u / 2, "n(i) n(i)"), (-u / 2, "n(i)"))
    sites = Sites("boson", 6, 4)
    model = Model.of(Basis(sites, [{count}]), products, graph.geometry)
    system = {"kind": "bose_hubbard", "lattice": graph.table, "t": setting.unit, "u": u}
    both = Basis(sites, [{count, count + more}])
    return system | {"n_particles": count, "n_max": 3}, Spectrum(model, name, both)


def spectrum(setting: Setting) -> Draw:
    """A ground state, and the lowest poles of one operator."""
    system, exact = setting.one_of(_magnet, _magnet, _ising, _hubbard, _bosons)(setting)
    momenta = setting.rng.integers(
        system["lattice"]["size"], size=(2, len(system["lattice"]["size"]))
    )
    table = {"operator": exact.operator, "momenta": momenta.tolist()}
    return Draw({"system": system, "spectrum": table}, exact.model.lowest(), spectrum=exact)
