"""From a seed to a config: a system of one family, with random observables and operators."""

from pathlib import Path

import numpy as np

from benchmarks.survey.draws import Draw, Setting, Tables
from benchmarks.survey.exact.observables import observables_of
from benchmarks.survey.exact.states import State
from benchmarks.survey.families import FAMILIES

# Each takes seconds to compile.
_OBSERVABLES_IN_A_DRAW, _CHANCE_OF_AN_OPERATOR = 2, 0.3
# Some are not Hermitian, and some leave a sector. The annihilators act first, as t-J models need.
_PRODUCTS = {
    "spin": ["Sx(i)", "Sz(i) Sz(j)", "Sp(i) Sm(j)", "Sx(i) Sz(j)", "S(i).S(j) Sz(k)"],
    "boson": ["n(i) n(i)", "bdag(i) b(j)", "bdag(i) n(k) b(j)", "bdag(i) bdag(j) b(k) b(k)"],
    "fermion": ["n(i) n(j) n(k)", "cdag(i) c(j)", "cdag(i) n(k) c(j)", "cdag(i) cdag(j) c(k) c(l)"],
    "electron": ["n_up(i) n_down(j)", "Sp(i) Sm(j)", "cdag_up(i) cdag_down(j) c_down(k) c_up(l)"],
}


def draw(family: str, seed: int, most_sites: int, folder: Path) -> Draw:
    """Return what the seed fixes, in a unit of energy from 1e-3 to 1e3."""
    rng = np.random.default_rng(seed)
    setting = Setting(rng, float(f"{10 ** rng.uniform(-3, 3):.2g}"), most_sites, folder)
    found = FAMILIES[family](setting)
    measure = found.tables.get("measure", {}) | _measurements(setting, found)
    return found._replace(tables={"seed": seed} | found.tables | {"measure": measure})


def _measurements(setting: Setting, found: Draw) -> Tables:
    rng, state = setting.rng, found.states[0]
    possible = set.intersection(*(set(observables_of(each)) for each in found.states))
    possible &= set(found.only or possible)
    drawn = rng.permutation(sorted(possible))[:_OBSERVABLES_IN_A_DRAW].tolist()
    table: Tables = {"observables": sorted({*found.observables, *drawn})}
    if not isinstance(state, State):
        return table
    if "renyi2" in drawn:
        size = rng.integers(1, state.sites.count // 2 + 1)
        table["region"] = sorted(rng.choice(state.sites.count, size, False).tolist())
    if rng.random() < _CHANCE_OF_AN_OPERATOR and not found.only:
        table["operators"] = {"drawn": [_term(setting, state) for _ in range(2)]}
    return table


def _term(setting: Setting, state: State) -> Tables:
    """Return a product on two random rows of sites, with a coefficient of the order of 1."""
    op = setting.one_of(*_PRODUCTS[state.sites.kind])
    n_indices = sum(f"({index})" in op for index in "ijkl")
    rows = [setting.rng.choice(state.sites.count, n_indices, False).tolist() for _ in range(2)]
    return {"c": round(setting.rng.uniform(0.5, 1), 2), "op": op, "on": rows}
