"""Defaults follow from the operator, and a key changes only itself."""

import dataclasses

import pytest
from built import couplings

import vmc
from launch import succeed
from vmc.config.reading import read_config
from vmc.job import entry
from vmc.kinds.sectors import sector_choices
from vmc.kinds.systems.building import build_system, read_inputs
from vmc.policy import choosing
from vmc.policy.base import Setting
from vmc.systems.lattices import Lattice


def chosen(system, **model):
    """Return the model and the sampler, in the first sector that a run would try."""
    given = read_config({"system": system, "model": model})
    built = build_system(given, read_inputs(given, vmc.start().world))
    table = choosing.model_choice(given.model, Setting(built))
    choices = sector_choices(table, built, {})
    setting = Setting(built, sector=choices and (choices.derived() or choices.require_some()[0]))
    table, _ = choosing.complete_model(table, setting)
    sampler, _ = choosing.complete_sampler(given.sampler, dataclasses.replace(setting, model=table))
    return table.model_dump(exclude_none=True), sampler, built.energy_scale


def square(size):
    return {"kind": "heisenberg", "lattice": {"kind": "square", "size": size}}


HUBBARD = square(2) | {"kind": "hubbard", "u": 4, "n_up": 1, "n_down": 1}


@pytest.mark.parametrize(
    ("system", "key", "value"),
    [
        (square(6), "width", 16),
        (square(6), "depth", 3),
        (square(6), "dtype", "complex"),
        (square(4), "alpha", 3.0),
        (square(4), "init_scale", 0.02),
        (HUBBARD, "width", 24),
        (HUBBARD, "determinants", 3),
    ],
)
def test_one_key_of_the_model_changes_that_key_alone(system, key, value):
    assert chosen(system, **{key: value})[0] == chosen(system)[0] | {key: value}


@pytest.mark.parametrize(
    ("kind", "size", "periodic", "j", "h"),
    [
        ("chain", [12], [True], [1], None),
        ("square", [6, 6], [True, True], [1], None),
        ("square", [4, 4], [True, True], [1, 0.5], None),
        ("honeycomb", [3, 2], [True, False], [1], None),
        ("triangular", [3, 4], [True, True], [1], None),
        ("square", [4, 3], [True, True], [-1], 2.0),
    ],
)
def test_a_lattice_model_gets_its_defaults_as_couplings_too(kind, size, periodic, j, h):
    lattice = Lattice(kind, size, periodic)
    typed = {"kind": "heisenberg"} if h is None else {"kind": "ising", "h": h}
    typed |= {"lattice": {"kind": kind, "size": size, "periodic": periodic}, "j": j}
    bonds = zip(*(part.tolist() for part in couplings(lattice, j)), strict=True)
    exchange = [[*sorted(pair), 4 * w if h is None else [0, 0, 4 * w]] for pair, w in bonds]
    listed = {"kind": "couplings", "n_sites": lattice.n_sites, "exchange": exchange}
    assert chosen(listed | ({} if h is None else {"field": [-2 * h, 0, 0]})) == chosen(typed)


def test_importing_every_kind_starts_no_backend():
    """A config is read before its rank has taken a device."""
    program = """
import jax._src.xla_bridge as bridge
from vmc.config import kinds
for registry in (kinds.SYSTEMS, kinds.MODELS, kinds.SAMPLERS, kinds.OPTIMIZERS, kinds.ALGORITHMS):
    assert [*registry.tables()]
print(bridge.backends_are_initialized())
"""
    assert succeed("-c", program).stdout.strip() == "False"


@pytest.mark.parametrize(("twist", "mode"), [(0.0, "real"), (0.2, "complex")])
def test_the_planned_mode_is_the_one_that_the_model_shows(tmp_path, twist, mode):
    lattice = {"kind": "chain", "size": [6], "twist": [twist]}
    system = {"kind": "tv", "lattice": lattice, "v": 1, "n_fermions": 3}
    config = {"system": system, "model": {"kind": "jastrow"}, "output": tmp_path}
    ((_, planned),) = entry.checked_parts(config)
    assert planned.plan.psi.ansatz.mode == entry.prepare(config).psi.ansatz.mode == mode
