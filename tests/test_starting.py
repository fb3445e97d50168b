"""What a run spares itself before its first step."""

import threading

import jax
import pytest
from built import ring_of

from benchmarks.references import on_lattice
from tiers import cases, slow
from vmc.algorithms.schedules import Progress
from vmc.job import entry
from vmc.job.searches.contest import Contest
from vmc.parallel import compile_time
from vmc.parallel.compiling import compile_side_by_side
from vmc.policy import searches
from vmc.wavefunction.initialization import checked

PLAIN, FRUSTRATED = ring_of(8, "heisenberg"), ring_of(8, "heisenberg", j=[1, 0.4])
HUBBARD = ring_of(4, "hubbard", u=4, n_up=2, n_down=1)
TWISTED = HUBBARD | {"lattice": {"kind": "chain", "size": [4], "twist": [0.3]}}
LITHIUM = {"kind": "molecule", "atoms": [["Li", 0, 0, 0]], "unit": "bohr"}
SMALL = {"width": 4, "depth": 1}
AT_REST = {"symmetry": "translation", "momentum": [0], "spin_flip": 1}
MOVING = {"symmetry": "translation", "momentum": [1], "spin_flip": 0}
AT_PI = MOVING | {"momentum": [4]}
REAL = {"dtype": "real"}
PAIRS = {"kind": "pair_product", "start": "random"}
NETWORKS = {
    "rbm": {},
    "rbm_symm": {},
    "jastrow": {},
    "cnn": SMALL,
    "resnet": SMALL,
    "vit": SMALL | {"heads": 2, "patch": [2]},
}
MODELS = {
    **{f"real {kind}": (PLAIN, {"kind": kind} | keys) for kind, keys in NETWORKS.items()},
    **{kind: (FRUSTRATED, {"kind": kind} | keys) for kind, keys in NETWORKS.items()},
    "real rbm at pi": (FRUSTRATED, {"kind": "rbm"} | REAL | AT_PI),
    "real rbm with phases": (FRUSTRATED, {"kind": "rbm"} | REAL | MOVING),
    "real cnn with phases": (FRUSTRATED, {"kind": "cnn"} | SMALL | REAL | MOVING),
    "pairs": (FRUSTRATED, PAIRS | AT_REST),
    "pairs with a momentum": (FRUSTRATED, PAIRS | MOVING),
    "real pairs with a momentum": (FRUSTRATED, PAIRS | MOVING | REAL),
    "pairs of a total spin": (FRUSTRATED, PAIRS | {"symmetry": "none", "total_spin": 1}),
    "electrons": (HUBBARD, PAIRS | {"symmetry": "none"}),
    "twisted electrons": (TWISTED, PAIRS | {"symmetry": "none"}),
    "real twisted electrons": (TWISTED, PAIRS | {"symmetry": "none"} | REAL),
    "pair backflow": (HUBBARD, PAIRS | SMALL | {"kind": "pair_backflow", "symmetry": "none"}),
    "twisted backflow": (TWISTED, PAIRS | SMALL | {"kind": "pair_backflow", "symmetry": "none"}),
    "ferminet": (LITHIUM, {"kind": "ferminet"} | SMALL),
    "psiformer": (LITHIUM, {"kind": "psiformer"} | SMALL),
}


def planned(tables, folder):
    ((_, restorer),) = entry.checked_parts(tables | {"output": folder})
    return restorer.plan


@pytest.mark.parametrize(
    "name", cases(MODELS, slow_ones={*MODELS} - {"pairs", "resnet", "ferminet"})
)
def test_a_model_that_is_not_checked_would_pass(name, tmp_path):
    system, model = MODELS[name]
    # KFAC asks every model for its layers.
    tables = {"system": system, "model": model, "optimizer": {"kind": "kfac"}, "run": {"steps": 1}}
    plan = entry.prepare(tables | {"output": tmp_path})
    assert plan.kinds.model.is_as_traced
    own, found = plan.psi.ansatz, checked(plan.psi, plan.system.space).ansatz
    assert (own.mode, own.layers) == (found.mode, found.layers)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["rbm", "pairs", "twisted electrons"])
def test_so_would_the_trials_of_a_search(name, tmp_path):
    system, model = MODELS[name]
    plan = planned(
        {"system": system, "model": {"kind": model["kind"], "symmetry": "translation"}}, tmp_path
    )
    trials, context = searches.trials_for(plan.kinds.model, plan.setting), plan.context
    contest = Contest(trials, 0, "jax", context.comm, context.journal)
    psi = contest.wavefunction(plan.question.choices.require_some()[-1])
    assert psi.ansatz.mode == checked(psi, plan.system.space).ansatz.mode


@pytest.fixture
def without_netkets_mesh():
    with jax.set_mesh(None):
        yield


@pytest.mark.parametrize(
    "tables",
    [
        {"system": PLAIN, "model": {"kind": "rbm"}},
        slow({"system": PLAIN, "model": {"kind": "cnn"} | SMALL, "run": {"precision": "half"}}),
        slow(
            {
                "system": on_lattice("heisenberg", "square", [4, 2], j=[1, 0.4]),
                "model": PAIRS
                | {"symmetry": "full", "momentum": [0, 0], "irrep": 0, "spin_flip": 1},
                "optimizer": {"staged_share": 0.5},
            }
        ),
    ],
)
@pytest.mark.usefixtures("without_netkets_mesh")
def test_no_step_compiles_what_was_compiled_side_by_side(tables, tmp_path, monkeypatch):
    plan = entry.prepare(tables | {"sampler": {"n_samples": 32}, "output": tmp_path})
    algorithm, compiled = plan.algorithm, []
    algorithm.memory(plan.psi)
    monkeypatch.setenv("PJRT_NPROC", "3")

    def note(event, start_time, end_time, fun_name=None, **details):
        if event.endswith("backend_compile_duration"):
            compiled.append((fun_name, threading.current_thread() is not threading.main_thread()))

    jax.monitoring.register_event_time_span_listener(note)
    try:
        compile_side_by_side(algorithm.calls(plan.psi), algorithm.chains.comm.world)
        state = algorithm.init(plan.psi)
        for fraction in (0.0, 0.0, 0.3, 1.0):
            state = algorithm.advance(state, algorithm.controls(Progress(0, fraction))).state
    finally:
        jax.monitoring.unregister_event_time_span_listener(note)
    phases = {
        "jit(<lambda>)",
        "jit(_update)",
        "jit(local_energies)",
        "jit(energies_and_derivatives)",
    }
    assert len(phases & {name for name, is_aside in compiled if is_aside}) == 3
    assert not phases & {name for name, is_aside in compiled if not is_aside}


def test_compilations_that_overlap_count_once(monkeypatch):
    monkeypatch.setattr(compile_time, "_spans", compile_time._spans[:1])
    for span in [(1, 2), (0, 3), (5, 9), (6, 12), (20, 21)]:
        compile_time._note("/jax/core/compile/backend_compile_duration", *span)
    assert compile_time.compiling_seconds() == 3 + 7 + 1
