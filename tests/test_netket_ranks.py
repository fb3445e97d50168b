"""NetKet's scripts under mpirun."""

import json

import numpy as np
import pytest

from launch import PROGRAMS, python, succeed
from tiers import slow

pytestmark = [pytest.mark.mpi, pytest.mark.one_mpi]


@pytest.mark.parametrize(
    ("ranks", "settings"),
    [
        (2, "complex:8"),
        slow(2, "real:0 real:8 complex:0"),
        slow(3, "real:0 complex:8"),
        slow(3, "real:8 complex:0"),
    ],
)
def test_each_driver_takes_netkets_step(ranks, settings):
    done = succeed(PROGRAMS / "netket_drivers.py", *settings.split(), ranks=ranks, timeout=900)
    assert done.stdout.count("equal: ") == 8 * len(settings.split())


@pytest.mark.slow
def test_samplers_spaces_and_operators():
    assert succeed(PROGRAMS / "netket_states.py", ranks=2).stdout.count("checked") == 2


@pytest.mark.slow
def test_stops_are_collective_and_a_lone_call_ends_the_job(tmp_path):
    done = python(PROGRAMS / "netket_run.py", "stops", ranks=3, cwd=tmp_path)
    assert done.stdout.count("stopped") == 3, done.stderr
    assert done.stdout.count("Stopping early") == 2
    assert sorted(path.name for path in tmp_path.iterdir()) == ["rank0.log", "rank0.mpack"]
    assert done.returncode != 0
    assert "All ranks must make the same calls" in done.stderr


@pytest.mark.slow
def test_a_script_survives_an_exception_and_a_signal(tmp_path):
    (alone := tmp_path / "alone").mkdir()
    script = PROGRAMS / "netket_run.py"
    expected = np.array(succeed(script, cwd=alone).stdout.split(), float)

    failed = python(script, "raise", ranks=2, cwd=tmp_path)
    assert failed.returncode not in (0, 75)
    assert "the disk is on fire" in failed.stderr
    stopped = python(script, "signal", ranks=2, cwd=tmp_path)
    assert stopped.returncode == 75, stopped.stderr
    assert stopped.stdout.count("Resuming from step 3") == 1
    last = succeed(script, cwd=tmp_path).stdout.splitlines()[-1]
    np.testing.assert_allclose(np.array(last.split(), float), expected, atol=1e-9)
    logs = [json.loads((tmp_path / name).read_text()) for name in ("log.log.old-2", "log.log")]
    assert [log["Energy"]["iters"] for log in logs] == [[3], [4, 5, 6, 7]]
