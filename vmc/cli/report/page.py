"""The report's HTML. All text passes through `escape`, and the page can run no script."""

import base64
import math
from collections.abc import Iterable, Iterator
from html import escape
from typing import Any

from vmc import __version__
from vmc.cli.report import figures
from vmc.cli.report.extrapolation import Extrapolation
from vmc.cli.report.runs import Run
from vmc.stats import format_with_error

_HEAD = """<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1a202c; background: #fff; max-width: 72rem;
 margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h2 { margin-top: 2rem; border-bottom: 1px solid #cbd5e0 }
.scroll { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .3rem 1.2rem .3rem 0; text-align: left; white-space: nowrap;
 border-bottom: 1px solid #edf2f7 }
.plots { display: grid; gap: 1rem; grid-template-columns: repeat(auto-fill, minmax(20rem, 1fr)) }
figure { margin: 0 } figcaption { font-weight: 600 } img { width: 100% }
.key { display: inline-block; width: .8em; height: .8em; margin-right: .4em }
.good, .bad, .open { margin: .4rem 0; padding: .4rem .8rem; border-left: 4px solid }
.good { background: #f0fff4; border-color: #2f855a }
.bad { background: #fffaf0; border-color: #c05621 }
.open { background: #f7fafc; border-color: #718096 }
pre { background: #f7fafc; padding: 1rem; overflow-x: auto }
footer { margin-top: 2rem; color: #718096 }
</style>"""


def _number(entry: dict[str, Any]) -> str:
    if entry["mean"] is None:
        return "not resolved"
    error = math.nan if entry["error"] is None else entry["error"]
    return format_with_error(entry["mean"], error).replace("+-", "\N{PLUS-MINUS SIGN}")


def _label(index: int, run: Run) -> str:
    key = f'<span class="key" style="background: {figures.colour(index)}"></span>'
    return f"{key}{index + 1}. {escape(run.name)}"


def _table(heads: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    """Lay out cells that are HTML already."""
    lines = ["".join(f"<th>{head}</th>" for head in heads)]
    lines += ["".join(f"<td>{cell}</td>" for cell in row) for row in rows]
    return f'<div class="scroll"><table><tr>{"</tr><tr>".join(lines)}</tr></table></div>'


def _plots(plots: Iterable[figures.Plot]) -> str:
    parts = (
        f'<figure><figcaption>{plot.title}</figcaption><img alt="{plot.title}" '
        f'src="data:image/svg+xml;base64,{base64.b64encode(plot.svg).decode()}"></figure>'
        for plot in plots
    )
    return f'<div class="plots">{"".join(parts)}</div>'


def _summary(run: Run) -> list[str]:
    history, found = run.history, run.result
    steps, energy, variance = len(history.get("step", ())), "", ""
    if found:
        steps, energy = found["steps"], _number(found["energy"])
        variance = f"{found['energy']['variance']:.3g}"
    elif "energy" in history:
        last = {"mean": history["energy"][-1], "error": history["energy_error"][-1]}
        energy, variance = f"{_number(last)} (last step)", f"{history['energy_variance'][-1]:.3g}"
    minutes = f"{history['wall_seconds'][-1] / 60:.1f}" if history else ""
    kinds = (
        run.config.get(table, {}).get("kind", "") for table in ("system", "model", "optimizer")
    )
    cells = found.get("status", "running or stopped"), ", ".join(kinds), energy, variance
    return [escape(str(cell)) for cell in (*cells, steps, minutes, found.get("n_ranks", ""))]


def _verdict(index: int, run: Run) -> Iterator[str]:
    lines = [("bad", warning) for warning in run.result.get("warnings", ())]
    if not run.result:
        lines = [("open", "No verdict yet: the run has not reached its measurement.")]
    for kind, text in lines or [("good", "No warning.")]:
        yield f'<p class="{kind}"><b>{_label(index, run)}</b>: {escape(text)}</p>'


def _scalars(run: Run) -> Iterator[tuple[str, str]]:
    for quantity, unit in run.result.get("units", {}).items():
        yield f"unit of the {quantity}", unit
    members = run.result.get("members", ())
    for member in members if members[1:] else ():
        where = f", system {member['system']}" * ("systems" in run.result)
        yield f"energy of state {member['state']}{where}", _number(member["energy"])
    for split, scores in run.result.get("fit", {}).items():
        yield f"fit, {split}", ", ".join(f"{key} {value:.6g}" for key, value in scores.items())
    for name, entry in run.result.get("spread", {}).items():
        if isinstance(entry["mean"], float):
            yield (
                f"{name}, mean and spread",
                _number({"mean": entry["mean"], "error": entry["std"]}),
            )
    for point in run.result.get("scan", ()):
        yield f"energy at {run.config['scan']['key']} = {point['value']}", _number(point["energy"])
    if "cost" in run.result:
        yield "cost", _number(run.result["cost"])
    for name, entry in run.observables.items():
        if not isinstance(entry["mean"], list):
            yield name, _number(entry)
        elif name == "dipole":
            pairs = zip(entry["mean"], entry["error"], strict=True)
            yield name, ", ".join(_number({"mean": mean, "error": error}) for mean, error in pairs)
        elif name == "gaps":
            for state, (mean, error) in enumerate(
                zip(entry["mean"], entry["error"], strict=True), 1
            ):
                yield f"gap to state {state}", _number({"mean": mean, "error": error})
        if "imaginary" in entry:
            yield f"{name}, imaginary part", _number(entry["imaginary"])
        if "zero_variance" in entry:
            yield f"{name} at zero variance (not variational)", _number(entry["zero_variance"])


def extrapolation_text(found: Extrapolation) -> Iterator[str]:
    """Yield the sentences about the runs' energy at zero variance."""
    if (line := found.line) is not None:
        value, n_runs = format_with_error(line.intercept, line.error), len(line.points)
        yield f"Energy at zero variance, from {n_runs} runs: {value}. It is not variational."
    yield from found.notes


def render(runs: list[Run], extrapolation: Extrapolation) -> str:
    """Return the page."""
    title = escape(runs[0].name) + (f" and {len(runs) - 1} more" if runs[1:] else "")
    heads = (
        "Run",
        "Status",
        "System, model, optimiser",
        "Energy",
        "Variance",
        "Steps",
        "Minutes",
        "Ranks",
    )
    parts = [
        f"{_HEAD}<title>{title}: vmc report</title></head><body><h1>{title}</h1>",
        _table(heads, ([_label(i, run), *_summary(run)] for i, run in enumerate(runs))),
        "<h2>Verdict</h2>",
        *(text for i, run in enumerate(runs) for text in _verdict(i, run)),
        "<h2>Optimisation</h2>",
        _plots(figures.training_plots(runs)),
    ]
    if extrapolation.line is not None:
        parts += [
            "<h2>Extrapolation</h2>",
            _plots([figures.extrapolation_plot(extrapolation.line)]),
        ]
    for text in extrapolation_text(extrapolation):
        parts.append("<p>" + escape(text).replace("+-", "\N{PLUS-MINUS SIGN}") + "</p>")
    for index, run in enumerate(runs):
        parts.append(f"<h2>{_label(index, run)}</h2>")
        if rows := [[escape(cell) for cell in row] for row in _scalars(run)]:
            parts.append(_table(("Result", "Value"), rows))
        parts.append(_plots(figures.observable_plots(run)))
        has_spins = run.config["system"]["kind"] in ("heisenberg", "ising", "couplings")
        if (
            has_spins
            and run.result
            and not {"correlations", "structure_factor"} & {*run.observables}
        ):
            parts.append(
                "<p>For correlations, list them in measure.observables and add --evaluate.</p>"
            )
        parts.append(
            f"<details><summary>Config</summary><pre>{escape(run.config_text)}</pre></details>"
        )
    return "\n".join([*parts, f"<footer>vmc {__version__}</footer></body></html>\n"])
