"""Print a row for each run, each point of a scan, each state and each lowest pole."""

import argparse
import csv
import itertools
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from vmc.errors import InputError
from vmc.io.text import Json
from vmc.parallel.world import world

if TYPE_CHECKING:
    from vmc.cli.runs import StoredRun

_LABELS, _VERDICT = (
    ("member", "state", "time", "momentum", "point"),
    ("status", "converged", "warnings"),
)
_PLACE, _IS_EXACT = ("geometry", "sites", "sector"), "projector_exact"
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
    parser.add_argument(
        "--at",
        action="append",
        default=[],
        metavar="MOMENTUM",
        help="add the structure factors at a point such as M, at pi,pi/2, or at their peak",
    )
    parser.add_argument(
        "--difference",
        action="append",
        default=[],
        metavar="SUM",
        help='add a row for a sum of rows, such as "r2 - r1"',
    )


def execute(options: argparse.Namespace) -> int:
    """Run the command and return its exit code."""
    world().from_root(lambda: _print(options))
    return 0


def _print(options: argparse.Namespace) -> None:
    from vmc.cli.runs import points_of, printable, read_runs

    runs = [point for run in read_runs(options.runs) for point in points_of(run)]
    columns, rows = _table(runs, options.at)
    rows += [_difference(text, rows) for text in options.difference]
    if options.csv:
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


def _table(runs: list["StoredRun"], at: list[str]) -> tuple[list[str], list[_Row]]:
    from vmc.cli.gaps import gaps
    from vmc.cli.runs import as_text, differing_settings

    settings, of_sectors = differing_settings(runs), gaps(runs)
    states = [(k, *each) for k, run in enumerate(runs) for each in _states(run)]
    numbers = [
        _numbers(found)
        | _at_momenta(found, runs[k].result.get("geometry"), at)
        | ({} if labels.get("state") or "momentum" in labels else of_sectors[k])
        for k, labels, found in states
    ]
    for text in at:
        if not any(name.endswith(f"({text})") for each in numbers for name in each):
            raise InputError(
                f"--at {text}: no run has an observable at that momentum. It takes one such as "
                "structure_factor, on a lattice whose size allows it."
            )
    taken = {"run", *settings, *_PLACE, *_LABELS, "energy", "energy_error", _IS_EXACT, *_VERDICT}
    names = _columns_of(dict.fromkeys(name for each in numbers for name in each), taken)
    rows, peaks = [], dict[str, None]()
    for (k, labels, found), own in zip(states, numbers, strict=True):
        run, converged, warnings = runs[k], runs[k].verdict.converged, runs[k].verdict.warnings
        cells = {"run": run.name, **{key: as_text(each[k]) for key, each in settings.items()}}
        cells |= _place(run.result) | labels | {"status": run.status}
        cells[_IS_EXACT] = as_text(found.get("projector", {}).get("exact"))
        cells |= {"converged": as_text(converged), "warnings": " | ".join(warnings)}
        estimates = {"energy": found["energy"]} if "energy" in found else {}
        estimates |= {names[name]: entry for name, entry in own.items()}
        for column, entry in estimates.items():
            cells |= {column: entry["mean"], f"{column}_error": entry["error"]}
            if "at" in entry:
                cells[f"{column}_at"], peaks[column] = entry["at"], None
        rows.append(_Row(cells, estimates))
    labelled = [k for k in (*_PLACE, *_LABELS) if any(r.cells.get(k) is not None for r in rows)]
    measured = [
        column + end
        for column in ("energy", *names.values())
        for end in ("", "_error", "_at")[: 2 + (column in peaks)]
    ]
    measured += [_IS_EXACT] * any(row.cells[_IS_EXACT] for row in rows)
    return ["run", *settings, *labelled, *measured, *_VERDICT], rows


def _place(result: dict[str, Json]) -> dict[str, Json]:
    """Return the lattice and the sector in words."""
    from vmc.cli.momenta import named

    geometry, sector = result.get("geometry"), dict(result.get("sector", {}))
    cells = dict[str, Json]()
    if geometry:
        size = geometry["size"]
        shape = (
            str(size).replace(" ", "") if isinstance(size[0], list) else "x".join(map(str, size))
        )
        wraps = geometry["periodic"]
        boundary = [", open", ", partly open", ""][any(wraps) + all(wraps)]
        cells |= {"geometry": f"{shape} {geometry['lattice']}{boundary}", "sites": result["size"]}
    if "n_up" in sector and "n_down" in sector:
        sector = {
            key: each for key, each in sector.items() if key not in ("n_fermions", "total_sz")
        }
    if geometry and "momentum" in sector:
        sector["momentum"] = named(geometry, sector["momentum"])
    labels = (f"{k}={v:g}" if isinstance(v, float) else f"{k}={v}" for k, v in sector.items())
    return cells | {"sector": " ".join(labels) or None}


def _at_momenta(
    found: dict[str, Json], geometry: dict[str, Json] | None, at: list[str]
) -> dict[str, Json]:
    """Return the entries at those momenta, of each observable that has them."""
    from vmc.cli import momenta

    entries = {}
    for (name, entry), text in itertools.product(found.get("observables", {}).items(), at):
        if geometry and "q" in entry and isinstance(entry["mean"], list):
            if (place := momenta.place_of(text, entry, geometry)) is None:
                continue
            entries[f"{name}({text})"] = own = {key: entry[key][place] for key in ("mean", "error")}
            if text.strip().lower() == momenta.PEAK:
                own["at"] = momenta.name_of(geometry, entry["q"][place])
    return entries


def _difference(text: str, rows: list[_Row]) -> _Row:
    """Return the row of a sum of rows, for each column that they all have."""
    from vmc.cli.gaps import combined, factors_of_rows

    parts = [(factor, rows[k]) for k, factor in factors_of_rows(text, len(rows)).items()]
    shared = [key for key in parts[0][1].estimates if all(key in r.estimates for _, r in parts)]
    estimates = {key: combined([(f, row.estimates[key]) for f, row in parts]) for key in shared}
    warnings = dict.fromkeys(row.cells["warnings"] for _, row in parts if row.cells["warnings"])
    cells = {"run": text, "warnings": " | ".join(warnings)}
    for key, entry in estimates.items():
        cells |= {key: entry["mean"], f"{key}_error": entry["error"]}
    return _Row(cells, estimates)


def _states(run: "StoredRun") -> Iterator[tuple[dict[str, Json], dict[str, Json]]]:
    """Yield the labels of each of a run's rows, and the part of its result that fills the row."""
    members = run.result.get("members", [])
    if len(members) <= 1:
        yield {"time": run.time}, run.result
        for entry in run.result.get("spectrum", ()):
            lowest = {
                name: {key: each[0] for key, each in entry[f"{name}s"].items()}
                for name in ("pole", "weight")
                if entry["poles"]["mean"]
            }
            labels = {"momentum": str(entry["momentum"]).replace(" ", ""), "point": entry["name"]}
            yield labels, {"observables": lowest | {"total_weight": entry["sum_rules"]["weight"]}}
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
