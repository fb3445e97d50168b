"""Checks vmc on this host's GPU, and writes one report: `make gpu-check`.

Every part runs in a process of its own, so that a fault spoils no other. One uses MPI, if any.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tomli_w

from benchmarks.gpu import timings as gpu_timings
from benchmarks.gpu.small_systems import SMALL_SYSTEMS, SmallSystem
from benchmarks.references import on_lattice
from benchmarks.speed.cases import GPU_CASES, Case
from vmc.io.history import read_history
from vmc.kernels.cuda.convolutions import ConvolutionSize
from vmc.kernels.cuda.sizes import JastrowSize, ModelSize, RBMSize
from vmc.kernels.cuda.transformer import TransformerSize
from vmc.models.verification.cases import pair_size
from vmc.models.verification.comparison import Size, as_json
from vmc.parallel import cards
from vmc.parallel.resources import usable_cores
from vmc.spaces.fermions import FermionSpace
from vmc.spaces.spins import SpinSpace

RUN_MODULE = [sys.executable, "-m"]

# In registers and in memory, real and complex, and with sizes that leave lanes idle.
SIZES = [
    RBMSize(False, 100, 400),
    RBMSize(True, 37, 3001),
    RBMSize(False, 13, 21, 13),
    RBMSize(True, 36, 36, 288),
    JastrowSize(False, 101),
    JastrowSize(True, 37),
    pair_size(SpinSpace(100, 0), 16),
    pair_size(FermionSpace(16, (6, 5)), 64, is_complex=True),
    pair_size(FermionSpace(20, (7,)), 8, "general"),
    ConvolutionSize("resnet", True, (3, 5), 2, 18, 2),
    TransformerSize("vit", True, (5, 5), 4, 24, 2, 4),
    ConvolutionSize("cnn", False, (2, 3, 3), 17, 70, 1),
    ConvolutionSize("trunk", False, (8, 8), 2, 64, 2),
    # With more shared memory than a kernel gets without asking.
    ConvolutionSize("resnet", True, (16, 16), 1, 64, 2),
]
SANITIZED = [(size, "memcheck") for size in (*SIZES[2:5], *SIZES[8:11])]
SANITIZED += [(size, "racecheck") for size in (SIZES[6], *SIZES[8:11])]
# Limits for a host that hangs. The timings need the card to themselves, so they come last.
SECONDS_BEFORE_TIMINGS, SECONDS_OF_TIMINGS = 900, 300
_MOST_AT_ONCE = 16
_TWO_RANKS = {
    "system": on_lattice("heisenberg", "chain", [12]),
    "model": {"kind": "rbm", "alpha": 8},
    "sampler": {"n_samples": 256},
    "optimizer": {"block_size": 96},
    "run": {"steps": 5},
    "measure": {"n_samples": 256},
}
_OPEN_MPI_CONSENT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
_WITHOUT_TUNING = "--xla_gpu_autotune_level=0"
_COMPARISON = "vmc.models.verification.comparison"
_DESCRIBE_CARD = (
    "import sys, vmc, jax; vmc.start(sys.argv[1]); card = jax.local_devices()[0];"
    "print(f'{card.device_kind}, {card.client.platform_version!r}, jax {jax.__version__}')"
)


class Row(NamedTuple):
    """One line of the report."""

    check: str
    outcome: str
    """`passed`, `FAILED`, `NOT FINISHED`, `skipped`, or a time."""
    details: str = ""

    @property
    def is_bad(self) -> bool:
        """Whether the card cannot be relied on yet."""
        return self.outcome.isupper()


class UnfinishedError(Exception):
    """A process failed, or ran out of time. Its arguments are the row's outcome and details."""


def on_one_card() -> dict[str, str]:
    """Return the environment of processes that share the first card. NetKet would take all."""
    return cards.confined_to(0, os.environ) | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


def output_of(command: Sequence[Any], deadline: float, **environment: str) -> str:
    """Return the last line that a process prints."""
    try:
        done = subprocess.run(
            command,
            env=on_one_card() | environment,
            capture_output=True,
            text=True,
            timeout=max(deadline - time.monotonic(), 0.01),
        )
    except subprocess.TimeoutExpired:
        raise UnfinishedError("NOT FINISHED", "Out of time: give the job more cores") from None
    if done.returncode:
        raise UnfinishedError("FAILED", (done.stdout + done.stderr).strip().rpartition("\n")[2])
    return done.stdout.strip().rpartition("\n")[2]


def as_row(check: str, action: Callable[[], tuple[str, str]]) -> Row:
    """Run one check, and print its row."""
    try:
        row = Row(check, *action())
    except UnfinishedError as error:
        row = Row(check, *error.args)
    print(": ".join(filter(None, row)), flush=True)
    return row


def compare_kernels(size: Size, deadline: float) -> tuple[str, str]:
    """Hold one size of the kernels against the JAX form."""
    return "passed", output_of([*RUN_MODULE, _COMPARISON, as_json(size)], deadline)


def sanitize(size: Size, tool: str, deadline: float) -> tuple[str, str]:
    """Do the same under NVIDIA's check of every memory access, or of races in shared memory."""
    if (sanitizer := shutil.which("compute-sanitizer")) is None:
        return "skipped", "compute-sanitizer is not on the path"
    # XLA probes the driver with calls that are meant to fail. Checking its own kernels takes long.
    options = [f"--tool={tool}", "--report-api-errors=no", "--error-exitcode=1"]
    options += ["--kernel-name", "regex=_(sweep|ratios|sums)$"]
    command = [sanitizer, *options, *RUN_MODULE, _COMPARISON, as_json(size)]
    # Within XLA's pool, an access beyond one buffer would land in the next, unseen.
    environment = {"XLA_PYTHON_CLIENT_ALLOCATOR": "platform", "XLA_FLAGS": _WITHOUT_TUNING}
    return "passed", output_of(command, deadline, **environment)


def _run(
    config: dict[str, Any], device: str, deadline: float, *launcher: str, **environment: str
) -> tuple[dict[str, Any], np.ndarray, str]:
    """Return a run's result, its energies, and its log."""
    with tempfile.TemporaryDirectory() as folder:
        path, out = Path(folder, "config.toml"), Path(folder, "out")
        path.write_text(tomli_w.dumps(config | {"output": "out"}))
        command = [*launcher, *RUN_MODULE, "vmc.run", path, f"--set=run.device={device}"]
        output_of(command, deadline, **environment)
        energies = read_history(out / "metrics.h5").get("energy", np.zeros(0))
        return (
            json.loads((out / "result.json").read_text()),
            energies,
            (out / "run.log").read_text(),
        )


def solve(system: SmallSystem, device: str, deadline: float) -> tuple[str, str]:
    """Run a small system with the device's defaults, and hold it against its exact value."""
    result, *_ = _run(system.config | {"run": {"steps": system.steps}}, device, deadline)
    found, is_right = system.judge(result)
    if system.kernels not in (None, result["kernels"]):
        return "FAILED", f"It took the {result['kernels']} kernels"
    return "passed" if is_right else "FAILED", f"{found}; {result['kernels']} kernels"


def two_ranks(device: str, deadline: float) -> tuple[str, str]:
    """Hold two ranks to the numbers of one. They have a card each, if the host has two."""
    if (mpirun := shutil.which("mpirun")) is None:
        return "skipped", "mpirun is not on the path"
    _, expected, _ = _run(_TWO_RANKS, device, deadline)
    seen = os.environ.get("CUDA_VISIBLE_DEVICES", "0,1" if len(cards.device_files()) > 1 else "0")
    environment = _OPEN_MPI_CONSENT | {"CUDA_VISIBLE_DEVICES": seen, "VMC_COLLECTIVES": "mpi4jax"}
    _, found, log = _run(_TWO_RANKS, device, deadline, mpirun, "-n", "2", **environment)
    error = np.abs(found / expected - 1).max()
    way = next(line for line in log.splitlines() if "Collectives" in line)
    return "passed" if error < 1e-8 else "FAILED", f"Energies differ by {error:.0e}. {way}"


def predict(case: Case, deadline: float) -> tuple[str, str]:
    """Compile a step for an H100, and return what the stopwatch says."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "config.toml")).write_text(tomli_w.dumps(case.config))
        settings = [f"--set={each}" for each in case.variants["default kernels"]]
        command = [sys.executable, "-m", "benchmarks.launches", path, *settings]
        return f"{1e3 * json.loads(output_of(command, deadline))['seconds']:.1f} ms", ""


def _title(size: Size) -> str:
    kind = f"{'complex' if size.is_complex else 'real'} {size.model}"
    if not isinstance(size, ModelSize):
        return f"{kind}, {size.n_cells} cells, {size.n_channels} channels"
    units = f", {size.n_units} units, {size.n_images} images" if size.model == "rbm" else ""
    return f"{kind}, {size.n_sites} sites{units}"


def all_rows(device: str) -> list[Row]:
    """Run all checks, the longest first."""
    deadline = time.monotonic() + SECONDS_BEFORE_TIMINGS
    checks = {"Two ranks": partial(two_ranks, device, deadline)}
    for name, system in SMALL_SYSTEMS.items():
        checks[f"Solve: {name}"] = partial(solve, system, device, deadline)
    for size, tool in SANITIZED:
        checks[f"Sanitizer's {tool}: {_title(size)}"] = partial(sanitize, size, tool, deadline)
    for case in GPU_CASES.values():
        checks[f"Prediction: {case.title}"] = partial(predict, case, deadline)
    checks |= {f"Kernels: {_title(s)}": partial(compare_kernels, s, deadline) for s in SIZES}
    # Most of their time goes into compiling, on the host.
    with ThreadPoolExecutor(min(len(usable_cores()), _MOST_AT_ONCE)) as pool:
        rows = dict(zip(checks, pool.map(as_row, checks, checks.values()), strict=True))
    for name, (ours, theirs) in gpu_timings.measured(on_one_card(), SECONDS_OF_TIMINGS).items():
        title = GPU_CASES[name].title
        predicted = rows.pop(f"Prediction: {title}").outcome
        cells = gpu_timings.described(ours, theirs, predicted) if ours else ("FAILED", "")
        rows[name] = as_row(f"Step: {title}", lambda cells=cells: cells)
    return [*rows.values()]


def report(card: str, rows: Iterable[Row], seconds: float) -> str:
    """Return the report, in Markdown."""
    cells = ("| " + " | ".join(cell.replace("|", "/") for cell in row) + " |" for row in rows)
    head = ["# GPU check", "", f"{card}. It took {seconds:.0f} s.", ""]
    return "\n".join([*head, "| Check | Outcome | Details |", "|---|---|---|", *cells, ""])


def main(arguments: list[str] | None = None, device: str = "gpu") -> int:
    """Return 0 if all checks passed, 1 if not, and 2 without a card."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--report", type=Path, default=Path("gpu-check.md"), help="the file")
    options, started = parser.parse_args(arguments), time.monotonic()
    try:
        card = output_of([sys.executable, "-c", _DESCRIBE_CARD, device], started + 60)
    except UnfinishedError as error:
        print(f"There is no GPU to check: {error.args[1].split(': ', 1)[-1]}", file=sys.stderr)
        return 2
    print(card, flush=True)
    rows = all_rows(device)
    options.report.write_text(report(card, rows, time.monotonic() - started))
    n_bad = sum(row.is_bad for row in rows)
    print(f"{n_bad} of {len(rows)} checks failed or did not finish. See {options.report}.")
    return int(n_bad > 0)


if __name__ == "__main__":
    sys.exit(main())
