"""The report's HTML. All text passes through `escape`, and the page can run no script."""

import base64
from collections.abc import Iterable, Iterator
from html import escape

from vmc import __version__
from vmc.cli.report import figures
from vmc.cli.report.extrapolation import Extrapolation
from vmc.cli.report.runs import StoredRun
from vmc.job.output.announcement import number, quantities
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


def _text(text: object) -> str:
    return escape(str(text)).replace("+-", "\N{PLUS-MINUS SIGN}")


def _label(index: int, run: StoredRun) -> str:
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


def _summary(run: StoredRun) -> list[str]:
    history, found = run.history, run.result
    steps, energy, variance = len(history.get("step", ())), "", ""
    if found:
        steps, energy = found["steps"], number(**found["energy"])
        variance = f"{found['energy']['variance']:.3g}"
    elif "energy" in history:
        last = number(history["energy"][-1], history["energy_error"][-1])
        energy, variance = f"{last} (last step)", f"{history['energy_variance'][-1]:.3g}"
    minutes = f"{history['wall_seconds'][-1] / 60:.1f}" if history else ""
    kinds = (
        run.config.get(table, {}).get("kind", "") for table in ("system", "model", "optimizer")
    )
    cells = found.get("status", "running or stopped"), ", ".join(kinds), energy, variance
    return [_text(cell) for cell in (*cells, steps, minutes, found.get("n_ranks", ""))]


def _verdict(index: int, run: StoredRun) -> Iterator[str]:
    lines = [("bad", warning) for warning in run.result.get("warnings", ())]
    if not run.result:
        lines = [("open", "No verdict yet: the run has not reached its measurement.")]
    for kind, text in lines or [("good", "No warning.")]:
        yield f'<p class="{kind}"><b>{_label(index, run)}</b>: {escape(text)}</p>'


def extrapolation_text(found: Extrapolation) -> Iterator[str]:
    """Yield the sentences about the runs' energy at zero variance."""
    if (line := found.line) is not None:
        value, n_runs = format_with_error(line.intercept, line.error), len(line.points)
        yield f"Energy at zero variance, from {n_runs} runs: {value}. It is not variational."
    yield from found.notes


def render(runs: list[StoredRun], extrapolation: Extrapolation) -> str:
    """Return the page."""
    title = escape(runs[0].name) + (f" and {len(runs) - 1} more" if len(runs) > 1 else "")
    heads = ["Run", "Status", "System, model, optimiser", "Energy", "Variance"]
    heads += ["Steps", "Minutes", "Ranks"]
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
        parts.append(f"<p>{_text(text)}</p>")
    for index, run in enumerate(runs):
        parts.append(f"<h2>{_label(index, run)}</h2>")
        if rows := [map(_text, row) for row in quantities(run.result)]:
            parts.append(_table(("Result", "Value"), rows))
        parts.append(_plots(figures.observable_plots(run)))
        has_spins = run.config.get("system", {}).get("kind") in ("heisenberg", "ising", "couplings")
        has_pairs = {"correlations", "structure_factor"} & {*run.observables}
        if has_spins and run.result and not has_pairs:
            parts.append(
                "<p>For correlations, list them in measure.observables and add --evaluate.</p>"
            )
        parts.append(
            f"<details><summary>Config</summary><pre>{escape(run.config_text)}</pre></details>"
        )
    return "\n".join([*parts, f"<footer>vmc {__version__}</footer></body></html>\n"])
