"""vmc report."""

import json
import shutil
from html.parser import HTMLParser

import numpy as np
import pytest

import vmc
from launch import succeed
from vmc.cli.main import main
from vmc.cli.report.extrapolation import fit
from vmc.job.output.metrics import MetricsFile

MARKUP = '<img src=x onerror="alert(1)"> & $\\frac$'


class Page(HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.images, self.tags, self.text = [], set(), ""
        self.feed((folder / "report.html").read_text())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.images += [dict(attrs)] * (tag == "img")

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report") / MARKUP
    vmc.solve(
        {
            "output": folder,
            "system": {"kind": "heisenberg", "lattice": {"kind": "square", "size": [4, 2]}},
            "model": {"alpha": 1},
            "run": {"steps": 10},
            "measure": {"observables": ["correlations", "structure_factor", "v_score"]},
        }
    )
    return folder


def test_the_page_is_self_contained_and_keeps_markup_as_text(finished):
    assert main(["report", str(finished)]) == 0
    page = Page(finished)
    titles = {"Convergence", "Acceptance", "Time by phase", "Correlations", "Structure factor"}
    assert titles < {image["alt"] for image in page.images}
    assert all(image["src"].startswith("data:image/svg+xml") for image in page.images)
    assert not page.tags & {"script", "link"}
    assert MARKUP in page.text
    assert "still falling" in page.text


def test_it_compares_runs_and_reads_one_that_is_being_written(finished, tmp_path, capsys):
    better, running = (shutil.copytree(finished, tmp_path / name) for name in ("better", "running"))
    result = json.loads((finished / "result.json").read_text())
    mean, variance = result["energy"]["mean"], result["energy"]["variance"]
    result["energy"] |= {"mean": mean - 1, "variance": variance / 2}
    (better / "result.json").write_text(json.dumps(result))
    (running / "result.json").unlink()
    writer = MetricsFile(running / "metrics.h5", 7, {}, print)
    # HDF5 lets no process read a file that it is writing itself.
    out = succeed("-m", "vmc", "report", running, better, finished).stdout
    writer.close()
    assert float(out.split(": ")[1].split()[0]) == pytest.approx(mean - 2, abs=0.01)
    assert all(
        text in Page(running).text for text in ("(last step)", "No verdict yet", "variational")
    )
    assert main(["report", str(tmp_path)]) == 2
    assert "holds no run" in capsys.readouterr().err


def test_the_extrapolations_error_covers_the_truth():
    variances, errors, covered = np.array([0.1, 0.3, 0.4, 0.9]), np.array([1, 2, 2, 4]) * 1e-3, 0
    for seed in range(400):
        energies = -5 + 0.2 * variances + np.random.default_rng(seed).normal(0, errors)
        line = fit(np.column_stack([variances, energies, errors]))
        covered += abs(line.intercept + 5) < 2 * line.error
    assert 0.92 < covered / 400 < 0.995
    assert fit(np.array([[1.0, -1, 0.1], [1.1, -2, 0.1]])) is None
