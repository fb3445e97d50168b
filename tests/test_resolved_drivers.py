"""The defaults that each driver gets, on a CPU and on an H100, change only on purpose.

To accept a change, run `python tests/test_resolved_drivers.py`, and read the diff.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from launch import ROOT, succeed
from vmc.job import entry
from vmc.job.resume.origin import placeless

PINS = ROOT / "tests" / "data" / "resolved_drivers"
CARDS = {"cpu": None, "h100": "h100"}
# These two take their model from a trained run.
NAMES = sorted(
    {p.stem for p in (ROOT / "drivers").glob("*.toml")} - {"fine_tune", "evaluate_unseen"}
)

# On a CPU, that one needs more memory than a usual host has.
CASES = {"h100": NAMES, "cpu": [name for name in NAMES if name != "hubbard_16x4"]}


def copy_drivers(place):
    folder = shutil.copytree(ROOT / "drivers", place / "drivers")
    succeed(folder / "make_family.py", folder / "family.jsonl", "--count=24")
    return folder


def resolved(path, card):
    """Return one line for each key of each stage, or of the points that stand for a scan."""
    with entry.planning_for_card(card):
        parts = entry.checked_parts(path, [f"output={path.with_suffix('')}"])
    return [
        f"{title + ': ' if title else ''}{key} = {json.dumps(value)}"
        for title, restorer in parts
        for key, value in placeless(restorer.plan.config).items()
    ]


def pinned(name, device):
    sections = (PINS / f"{device}.txt").read_text().split("\n\n")
    return next(lines for head, *lines in map(str.splitlines, sections) if head == f"[{name}]")


@pytest.fixture(scope="module")
def drivers(tmp_path_factory):
    return copy_drivers(tmp_path_factory.mktemp("resolved"))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "device"), [(n, d) for d in CASES for n in CASES[d]])
def test_a_driver_resolves_as_it_is_pinned(name, device, drivers):
    assert resolved(drivers / f"{name}.toml", CARDS[device]) == pinned(name, device)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as place:
        folder = copy_drivers(Path(place))
        for device in sys.argv[1:] or CARDS:
            card, names = CARDS[device], CASES[device]
            sections = ([f"[{n}]", *resolved(folder / f"{n}.toml", card)] for n in names)
            (PINS / f"{device}.txt").write_text("\n\n".join(map("\n".join, sections)) + "\n")
