"""Print a row of results for each run, each point of a scan, and each of several states."""

import argparse
import csv
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from vmc.io.text import Json
from vmc.parallel.world import world

if TYPE_CHECKING:
    from vmc.cli.runs import StoredRun

_LABELS, _VERDICT = ("member", "state", "time"), ("status", "converged", "warnings")
_IS_EXACT = "projector_exact"
_FORMULA = re.compile(r"\s*[=+@-]")
_NUMBER = re.compile(r"-?\d+(\.\d*)?(e[+-]?\d+)?")


class _Row(NamedTuple):
    """The cells of one state."""

    cells: dict[str, Json]
    estimates: dict[str, Json]
    """The `mean` and the `error` under each column that has both."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN_DIR", help="may be running")
    parser.add_argument("--csv", action="store_true", help="print CSV alone, with all digits")


def execute(options: argparse.Namespace) -> int:
    """Run the command and return its exit code."""
    world().from_root(lambda: _print(options.runs, options.csv))
    return 0


def _print(folders: list[Path], as_csv: bool) -> None:
    from vmc.cli.runs import points_of, printable, read_runs

    runs = [point for run in read_runs(folders) for point in points_of(run)]
    columns, rows = _table(runs)
    if as_csv:
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow(map(_inert, columns))
        writer.writerows([_inert(row.cells.get(key)) for key in columns] for row in rows)
        return
    columns.remove("warnings")
    texts = [columns, *([_rounded(row, key) for key in columns] for row in rows)]
    texts = [[*map(printable, line)] for line in texts]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    for line in texts:
        print("  ".join(map(str.ljust, line, widths)).rstrip())
    for run in runs:
        for warning in run.verdict.warnings:
            print(printable(f"{run.name}: {warning}"))


def _table(runs: list["StoredRun"]) -> tuple[list[str], list[_Row]]:
    from vmc.cli.runs import as_text, differing_settings

    settings = differing_settings(runs)
    states = [(k, *each) for k, run in enumerate(runs) for each in _states(run)]
    names = _columns_of(
        dict.fromkeys(name for *_, found in states for name in _numbers(found)),
        taken={"run", *settings, *_LABELS, "energy", "energy_error", _IS_EXACT, *_VERDICT},
    )
    rows = []
    for k, labels, found in states:
        run, converged, warnings = runs[k], runs[k].verdict.converged, runs[k].verdict.warnings
        cells = {"run": run.name, **{key: as_text(each[k]) for key, each in settings.items()}}
        cells |= labels | {"status": run.status, "converged": as_text(converged)}
        cells[_IS_EXACT] = as_text(found.get("projector", {}).get("exact"))
        cells["warnings"] = " | ".join(warnings)
        estimates = {"energy": found["energy"]} if found else {}
        estimates |= {names[name]: entry for name, entry in _numbers(found).items()}
        for column, entry in estimates.items():
            cells |= {column: entry["mean"], f"{column}_error": entry["error"]}
        rows.append(_Row(cells, estimates))
    labelled = [key for key in _LABELS if any(row.cells.get(key) is not None for row in rows)]
    measured = [name + end for name in ("energy", *names.values()) for end in ("", "_error")]
    measured += [_IS_EXACT] * any(row.cells[_IS_EXACT] for row in rows)
    return ["run", *settings, *labelled, *measured, *_VERDICT], rows


def _states(run: "StoredRun") -> Iterator[tuple[dict[str, Json], dict[str, Json]]]:
    """Yield the labels of each of a run's rows, and the part of its result that fills the row."""
    members = run.result.get("members", [])
    if len(members) <= 1:
        yield {"time": run.time}, run.result
        return
    for member in members:
        labels = {"member": "system", "state": "state"}
        yield {label: member[key] for label, key in labels.items() if members[-1][key]}, member


def _numbers(found: dict[str, Json]) -> dict[str, Json]:
    """Return the observables that are one number, and then a projector's results."""
    entries = [*found.get("observables", {}).items()]
    if projector := found.get("projector"):
        entries.append(("projector_energy", projector["energy"]))
        entries += [(f"{e['estimate']}_{name}", e) for name, e in projector["observables"].items()]
    return {name: entry for name, entry in entries if not isinstance(entry["mean"], list)}


def _columns_of(observables: Iterable[str], taken: set[str]) -> dict[str, str]:
    """Return a free column for each name, which a user may have chosen."""
    columns = {}
    for name in observables:
        column = name
        while taken & {column, f"{column}_error"}:
            column = f"observables.{column}"
        taken = taken | {column, f"{column}_error"}
        columns[name] = column
    return columns


def _inert(cell: Json) -> Json:
    """Return a cell that no spreadsheet takes for a formula."""
    if not isinstance(cell, str):
        return cell
    # The writer quotes only the line ending that it uses, but readers end a row at this one too.
    cell = cell.replace("\r", "\n")
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def _rounded(row: _Row, key: str) -> str:
    """Return a cell's text, with a mean to two digits of its error."""
    from vmc.job.output.announcement import number

    if not isinstance(value := row.cells.get(key), float):
        return "" if value is None else str(value)
    if key in row.estimates:
        return number(**row.estimates[key]).partition(" +- ")[0]
    return f"{value:g}" if key in _LABELS else f"{value:.2g}"
