"""Small systems on which plain SR loses amplitudes, is thrown off or sticks."""

import pytest

import vmc
from benchmarks.accuracy import hard_inputs
from benchmarks.accuracy.hard_inputs import CASES
from launch import metrics_of


def solve(folder, name, **tables):
    case = CASES[name]._replace(tables=tables)
    result = hard_inputs.solve(case, 1, folder)
    return result, abs(hard_inputs.excess(case, result))


@pytest.mark.slow
def test_an_odd_ring_keeps_all_its_amplitudes(tmp_path):
    result, excess = solve(tmp_path, "odd_ring", run={"steps": 330})
    assert (excess < 0.1, result.warnings) == (True, [])


@pytest.mark.parametrize(
    ("shape", "size", "j", "exact"),
    [
        ("chain", [9], [1, -0.224], -16.489419),
        pytest.param("square", [3, 3], 1, -15.876007, marks=pytest.mark.slow),
    ],
)
def test_a_network_keeps_no_defect_on_an_odd_period(tmp_path, shape, size, j, exact):
    system = {"kind": "heisenberg", "j": j, "lattice": {"kind": shape, "size": size}}
    tables = {"model": {"kind": "cnn"}, "sampler": {"kind": "exact"}, "run": {"steps": 80}}
    result = vmc.solve({"system": system, "output": tmp_path, **tables})
    assert result.energy.mean == pytest.approx(exact, rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "ring_in_a_field",
        "xxz_graph",
        "xyz_graph",
        "hubbard_ring",
        "singlet_behind_a_triplet",
        "low_level_at_a_momentum",
    ],
)
def test_a_frustrated_system_reaches_its_ground_state(tmp_path, name):
    result, excess = solve(tmp_path, name)
    assert (excess < 1, result.warnings) == (True, [])


@pytest.mark.slow
def test_a_run_that_the_clock_ends_has_cooled(tmp_path):
    solve(tmp_path, "xxz_graph", run={"steps": 10**6, "max_minutes": 0.9})
    temperature = metrics_of(tmp_path)["temperature"]
    assert temperature[0] > temperature[-1] == 0


@pytest.mark.slow
def test_a_chain_of_hydrogen_is_not_thrown_off(tmp_path):
    model = {"kind": "backflow", "init_scale": 0.01}
    _, excess = solve(tmp_path, "h6", model=model, run={"steps": 150})
    assert metrics_of(tmp_path)["halvings"].any()
    assert excess < 1


@pytest.mark.slow
def test_stretched_nitrogen_leaves_its_plateau(tmp_path):
    model = {"kind": "backflow", "init_scale": 0.01}
    _, excess = solve(tmp_path, "stretched_n2", model=model, run={"steps": 700})
    assert excess < 1


@pytest.mark.slow
@pytest.mark.parametrize(("may_warn", "status"), [(True, 0), (False, 1)])
def test_a_miss_fails_the_check_unless_it_may_warn(monkeypatch, may_warn, status):
    cut_short = CASES["odd_ring"]._replace(tables={"run": {"steps": 2}}, may_warn=may_warn)
    monkeypatch.setitem(CASES, "odd_ring", cut_short)
    assert hard_inputs.main(["odd_ring", "--seeds=0"]) == status
