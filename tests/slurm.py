"""Runs the unedited script of `vmc submit` under a real SLURM: `make test-slurm`."""

import os
import subprocess
import tempfile
import time
from pathlib import Path

from kills import difference, small_run
from launch import environment, succeed, write_config

# Each step waits for so long in a job, so that the run outlasts its limit on any machine.
SLOWLY = """
import os, time, vmc

class Slowly(vmc.Callback):
    def after_step(self, run, metrics):
        time.sleep(1.0 * ("SLURM_JOB_ID" in os.environ))

def slowly():
    return Slowly()
"""
LONGEST_SECONDS = 900


def slurm(*command):
    return subprocess.run(
        command, env=environment(), check=True, capture_output=True, text=True
    ).stdout.strip()


def main():
    Path("slowly.py").write_text(SLOWLY)
    for name in ("queued", "alone"):
        write_config(Path(f"{name}.toml"), small_run(name, steps=100, callbacks="slowly.py:slowly"))
    succeed("-m", "vmc", "submit", "queued.toml", "--ranks-per-node=2", "--walltime=00:02:00")
    job, give_up = slurm("sbatch", "--parsable", "queued.slurm"), time.monotonic() + LONGEST_SECONDS
    while slurm("squeue", "--noheader"):
        assert time.monotonic() < give_up, slurm("scontrol", "show", "job", job)
        time.sleep(2)
    log = Path(f"slurm-{job}.out").read_text()
    print(log)
    assert "2 ranks" in log
    assert "Stopped by SIGUSR1" in log
    assert "Resuming from step" in log
    succeed("-m", "vmc.run", "alone.toml")
    gap = difference(Path("queued"), Path("alone"))
    print(f"{log.count('Stopped by')} requeues; difference from an unbroken run {gap:.1e}")
    assert gap < 1e-7


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as place:
        os.chdir(place)
        main()
