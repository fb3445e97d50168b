"""Tasks beyond one ground state: several states, scans, fidelities and steady states."""

import dataclasses
import math

from benchmarks.survey.draws import Draw, Setting
from benchmarks.survey.exact.basis import Basis
from benchmarks.survey.exact.labels import momentum, spin_flip
from benchmarks.survey.exact.sites import Sites
from benchmarks.survey.families import electrons, spins, terms
from benchmarks.survey.graphs import any_graph, by_order, chain, torus
from benchmarks.survey.short_forms import heisenberg_model, ising_ground_state, ising_model

_JUMPS = {"decay": "Sm(i)", "pump": "Sp(i)", "dephasing": "Z(i)"}


def excited(setting: Setting) -> Draw:
    """The two lowest states of an Ising model, or in a third of the draws a Heisenberg model."""
    if setting.rng.random() < 1 / 3:
        graph = any_graph(setting, 10)
        system = {"kind": "heisenberg", "j": by_order(setting, graph, 0.2)}
        # Without a `total_sz`, each state of a multiplet counts.
        model = heisenberg_model(graph, system["j"], Basis(Sites("spin", graph.n_sites)))
    else:
        graph = any_graph(setting, 12)
        system = {
            "kind": "ising",
            "j": by_order(setting, graph, 0.5),
            "h": setting.coupling(0.5, 3),
        }
        model = ising_model(graph, system["j"], system["h"])
    return Draw({"system": system | {"lattice": graph.table, "n_states": 2}}, model.lowest(2))


def sector(setting: Setting) -> Draw:
    """The two lowest states with a named momentum, parity or both. Other labels are left open."""
    graph = chain(setting.n_sites(10), True)
    if 9 in setting.sizes() and setting.rng.random() < 0.25:
        graph = torus("square", 3, 3)
    n_sites, size = graph.n_sites, graph.table["size"]
    if setting.rng.random() < 2 / 3:
        n_up = (n_sites + 1) // 2 + setting.one_of(0, 0, 1)
        j, total_sz = by_order(setting, graph, 0.1), n_up - n_sites / 2
        system = {"kind": "heisenberg", "j": j, "total_sz": total_sz}
        model = heisenberg_model(graph, j, Basis(Sites("spin", n_sites), [{n_up}]))
    else:
        system = {
            "kind": "ising",
            "j": by_order(setting, graph, 0.5),
            "h": setting.coupling(0.5, 3),
        }
        model = ising_model(graph, system["j"], system["h"])
    named, labels = {}, []
    if not system.get("total_sz") and setting.rng.random() < 0.5:
        named["spin_flip"] = setting.one_of(1, -1)
        labels += spin_flip(model.basis, named["spin_flip"])
    if not named or setting.rng.random() < 0.5:
        # Momenta 0 and pi have a reflection, and so an open label, which the others lack.
        named["momentum"] = [setting.one_of(0, n // 2, int(setting.rng.integers(n))) for n in size]
        labels += momentum(model.basis, size, named["momentum"])
    system |= {"lattice": graph.table, "n_states": 2}
    return Draw({"system": system, "model": named}, model.lowest(2, labels))


def scan(setting: Setting) -> Draw:
    """An Ising model through its transition, or a ring whose J2 may change the sector."""
    if setting.rng.random() < 0.5:
        graph = any_graph(setting, 16)
        j = by_order(setting, graph, 0.5)
        fields = [setting.coupling(0.2, 1), setting.coupling(1, 4)]
        system = {"kind": "ising", "lattice": graph.table, "j": j, "h": fields[0]}
        states = [ising_ground_state(graph, j, h) for h in fields]
        return Draw({"system": system, "scan": {"key": "system.h", "values": fields}}, states)
    graph = chain(setting.n_sites(14), True)
    values = [[setting.unit, setting.coupling(*limits)] for limits in ((-0.3, 0.4), (0.4, 1))]
    tables = {
        "system": {"kind": "heisenberg", "lattice": graph.table},
        "scan": {"key": "system.j", "values": values},
    }
    return Draw(tables, [heisenberg_model(graph, j).lowest()[0] for j in values])


def fidelity(setting: Setting) -> Draw:
    """An Ising model, with the fidelity to an earlier run in another field."""
    graph = any_graph(setting, 10)
    j = by_order(setting, graph, 0.5)
    h, other_h = setting.coupling(0.5, 3), setting.coupling(0.5, 3)
    system, folder = {"kind": "ising", "lattice": graph.table, "j": j}, setting.folder / "earlier"
    reference = ising_ground_state(graph, j, other_h).vectors[:, 0]
    return Draw(
        {"system": system | {"h": h}, "measure": {"fidelity_with": str(folder)}},
        [dataclasses.replace(ising_ground_state(graph, j, h), reference=reference)],
        ["fidelity"],
        earlier={"system": system | {"h": other_h}, "output": str(folder)},
    )


def steady(setting: Setting) -> Draw:
    """The steady state of a short Ising chain that decays, and may be pumped or dephase."""
    graph = chain(setting.one_of(3, 4), setting.one_of(True, False))
    j, h = setting.coupling(-0.7, 0.7), setting.coupling(0.2, 1)
    rates = {"decay": setting.unit}
    rates |= {n: setting.coupling(0.1, 0.5) for n in ("pump", "dephasing") if setting.one_of(0, 1)}
    jumps = graph.on_sites(*((math.sqrt(rate), _JUMPS[name]) for name, rate in rates.items()))
    system = {"kind": "ising", "lattice": graph.table, "j": j, "h": h, "dissipation": rates}
    # The cost is 0 long before the default budget ends.
    return Draw(
        {"system": system, "run": {"steps": 150}}, [ising_model(graph, [j], h).steady(jumps)]
    )


def blocks(setting: Setting) -> Draw:
    """Spins or electrons, whose batch is solved by blocks, as a large one is by default."""
    found = setting.one_of(spins.heisenberg, spins.ising, electrons.hubbard)(setting)
    block_size = int(setting.rng.integers(40, 100))
    return found._replace(tables=found.tables | {"optimizer": {"block_size": block_size}})


def pairs(setting: Setting) -> Draw:
    """Spins or fermions as a pair product, which large systems with signs take by default."""
    found = setting.one_of(spins.heisenberg, electrons.hubbard, electrons.tv)(setting)
    return found._replace(tables=found.tables | {"model": {"kind": "pair_product"}})


def projected(setting: Setting) -> Draw:
    """A ground state with a projector after it, with or without a sign problem."""
    families = spins.heisenberg, spins.frustrated, spins.xxz, terms.bosons, terms.flux
    found = setting.one_of(*families, electrons.hubbard, electrons.molecule)(setting)
    return found._replace(tables=found.tables | {"projector": {}})
