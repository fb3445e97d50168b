"""The report's HTML. All text passes through `escape`, and the page can run no script."""

import base64
from collections.abc import Iterable, Iterator
from html import escape

from vmc import __version__
from vmc.cli.report import figures, limits, maps, study
from vmc.cli.report.axes import Plot, colour
from vmc.cli.report.evolution import evolution_plots
from vmc.cli.report.extrapolation import Extrapolation
from vmc.cli.report.projector import projector_plots
from vmc.cli.report.spectra import spectrum_plots
from vmc.cli.runs import StoredRun, as_text, differing_settings, points_of
from vmc.job.output.announcement import number, quantities
from vmc.stats import format_with_error

# Its other keys are those of its last point.
_KEYS_OF_A_WHOLE_SCAN = {"scan", "spread", "units"}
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
    key = f'<span class="key" style="background: {colour(index)}"></span>'
    return f"{key}{index + 1}. {escape(run.name)}"


def _table(heads: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    """Lay out cells that are HTML already."""
    lines = ["".join(f"<th>{head}</th>" for head in heads)]
    lines += ["".join(f"<td>{cell}</td>" for cell in row) for row in rows]
    return f'<div class="scroll"><table><tr>{"</tr><tr>".join(lines)}</tr></table></div>'


def _plots(plots: Iterable[Plot]) -> str:
    parts = (
        f'<figure><figcaption>{escape(plot.title)}</figcaption><img alt="{escape(plot.title)}" '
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
    if "scan" in found:
        energy = variance = "by point"
    minutes = f"{history['wall_seconds'][-1] / 60:.1f}" if history else ""
    kinds = (
        run.config.get(table, {}).get("kind", "") for table in ("system", "model", "optimizer")
    )
    status = run.status if run.time is None else f"{run.status}, at t = {run.time:g}"
    cells = status, ", ".join(filter(None, kinds)), energy, variance, steps, minutes
    return [_text(cell) for cell in (*cells, found.get("n_ranks", ""))]


def _verdict(index: int, run: StoredRun) -> Iterator[str]:
    converged, warnings = run.verdict.converged, run.verdict.warnings
    if not run.result:
        lines = [("open", "No verdict yet: the run has not reached its measurement.")]
        points = (point for point in points_of(run) if point.result)
        lines += [("bad", f"{p.name}: {line}") for p in points for line in p.verdict.warnings]
    elif run.verdict.is_sound:
        lines = [("good", "Converged. No warning." if converged else "No warning.")]
    else:
        lines = [("bad", line) for line in warnings or ["Not converged."]]
    for kind, text in lines:
        yield f'<p class="{kind}"><b>{_label(index, run)}</b>: {escape(text)}</p>'


def _section(title: str, plots: Iterable[Plot]) -> list[str]:
    """Return a heading with its plots, or nothing if there are none."""
    return [f"<h2>{escape(title)}</h2>", _plots(found)] if (found := list(plots)) else []


def _differences(runs: list[StoredRun]) -> list[str]:
    if len(runs) < 2 or not (settings := differing_settings(runs)):
        return []
    rows = (
        [escape(key), *(escape(as_text(v)) for v in values)] for key, values in settings.items()
    )
    heads = ["Key", *map(_label, range(len(runs)), runs)]
    return ["<h2>Settings that differ</h2>", _table(heads, rows)]


def _study(run: StoredRun) -> list[str]:
    if "scan" not in run.config:
        return []
    parts = _section(f"Scan of {run.name}", study.study_plots(run))
    parts += _section(
        "Its points in time, in the order of the scan", evolution_plots(points_of(run))
    )
    parts += _section("Its lattices and its maps", study.point_maps(run))
    fits, notes = limits.limits(run)
    if fits:
        rows = (
            [
                escape(fit.label),
                str(fit.power),
                _text(number(fit.line.intercept, fit.line.error)),
                _text(number(*fit.with_a_gap)),
            ]
            for fit in fits
        )
        parts += _section("The infinite lattice", [limits.limits_plot(fits)])
        parts += [
            "<p>Each line is straight in 1 / L<sup>p</sup>. The error of its limit includes the "
            "next order.</p>",
            _table(["At", "p", "Energy of a site, if gapless", "If gapped"], rows),
        ]
    return parts + [f"<p>Finite-size fit: {escape(note)}</p>" for note in notes]


def _details(index: int, run: StoredRun) -> Iterator[str]:
    """Yield one run's own section: its results, its observables and its config."""
    yield f"<h2>{_label(index, run)}</h2>"
    shown = run.result
    if "scan" in shown:
        shown = {key: shown[key] for key in shown.keys() & _KEYS_OF_A_WHOLE_SCAN}
    if rows := [map(_text, row) for row in quantities(shown)]:
        yield _table(("Result", "Value"), rows)
    if "scan" not in run.config:
        plots = *maps.lattice_plots(shown.get("geometry")), *maps.observable_maps(shown)
        yield _plots(
            [*plots, *figures.energy_plots(run), *spectrum_plots(shown), *projector_plots(shown)]
        )
    has_spins = run.config.get("system", {}).get("kind") in ("heisenberg", "ising", "couplings")
    has_pairs = {"correlations", "structure_factor"} & {*run.observables}
    if has_spins and run.result and not (has_pairs or "evolution" in run.result):
        yield "<p>For correlations, list them in measure.observables and add --evaluate.</p>"
    yield f"<details><summary>Config</summary><pre>{escape(run.config_text)}</pre></details>"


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
        *_differences(runs),
        *(part for run in runs for part in _study(run)),
        *_section("Evolution", evolution_plots(runs)),
        *_section("Steps", figures.training_plots(runs)),
    ]
    if extrapolation.line is not None:
        parts += _section("Extrapolation", [figures.extrapolation_plot(extrapolation.line)])
    for text in extrapolation_text(extrapolation):
        parts.append(f"<p>{_text(text)}</p>")
    for index, run in enumerate(runs):
        parts += _details(index, run)
    return "\n".join([*parts, f"<footer>vmc {__version__}</footer></body></html>\n"])
