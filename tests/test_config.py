import tomllib

import pytest

import vmc
from vmc.config.reading import read_config
from vmc.job import entry
from vmc.kinds.systems.building import build_system, read_inputs
from vmc.policy.base import Setting
from vmc.policy.choosing import complete_model, model_choice

SYSTEM = '[system]\nkind = "heisenberg"\nlattice = { kind = "chain", size = [6] }\n'


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "c.toml"
    path.write_text(SYSTEM)
    return path


def test_ordinary_spellings_give_the_clean_config(config):
    config.write_text(
        SYSTEM
        + "j = [1.0]\n[sampler]\nn_samples = 10000\n[optimizer]\nkind = 'sr'\nlearning_rate = 1.0\n"
    )
    clean = read_config(config)
    text = (
        '\ufeff[system]\nkind = "Heisenberg"\nlattice = { kind = "CHAIN", size = 6.0 }\nj = 1\n'
        "[sampler]\nn_samples = 1e4\n[optimizer]\nkind = 'SR'\nlearning_rate = 1\n"
    )
    config.write_bytes(text.replace("\n", "\r\n").encode())
    assert read_config(config) == clean


def test_set_reads_values_as_the_shell_leaves_them(config):
    settings = [
        "model.kind=jastrow",
        "system.lattice.size=[8]",
        "optimizer.learning_rate=.5",
        "output=7",
    ]
    read = read_config(config, settings)
    assert (read.model.kind, read.system.lattice.size) == ("jastrow", [8])
    assert (read.optimizer.learning_rate, read.output) == (0.5, str(config.parent / "7"))


def test_paths_start_from_the_config_and_the_default_output_from_the_working_directory(config):
    inner = config.parent / "inner" / "ring.toml"
    inner.parent.mkdir()
    inner.write_text(
        '[system]\nkind = "ising"\nh = 1\nlattice = { kind = "edges", file = "e.txt" }'
    )
    read = read_config("inner/ring.toml")
    assert read.system.lattice.file == str(inner.parent / "e.txt")
    assert read.output == str(config.parent / "runs" / "ring")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("sampler.n_sample=5", "sampler.n_sample is not a known key. Did you mean 'n_samples'"),
        ("optimiser.kind=sr", "Did you mean 'optimizer'"),
        ("system.kind=heisenburg", "system.kind cannot be 'heisenburg'. Did you mean 'heisenberg'"),
        ("system.lattice.kind=squre", "Did you mean 'square'"),
        ("system.u=1", "system.u is not a known key"),
        ("system.kind=ising", "system.h is missing"),
        ("system.lattice=chain", "system.lattice must be a table"),
        ("system.lattice.size=[4,4]", "'size' needs 1"),
        ("system.lattice.size=[1000000]", "from 2 to 20,000"),
        ("system.total_sz=0.5", "system.total_sz = 0.5 is impossible for 6 spins"),
        ("system.total_sz=4", "impossible"),
        ("system.j=[1,1,1,1]", "has only 3"),
        ("system.j=0", "nothing to solve"),
        ("system.j=nan", "system.j must be a finite number"),
        ("run.steps=many", "run.steps must be a whole number, but it is 'many'"),
        ("run.steps=true", "run.steps must be a whole number"),
        ("run.steps=2.5", "run.steps must be a whole number"),
        ("run.steps=0", "run.steps must be greater than or equal to 1"),
        ("optimizer.learning_rate=-1", "optimizer.learning_rate must be greater"),
        ("optimizer.learning_rate={kind='cos',start=1,end=1}", "Did you mean 'cosine'"),
        ("optimizer.kind=adamw", "Did you mean 'adam'"),
        ("optimizer={qgt='on_the_fly',solver='cholesky'}", "optimizer.solver"),
        ("optimizer.mode=holomorphic", "not holomorphic"),
        ("sampler.rule=flip", "sampler.rule: Single flips would leave the sector"),
        ("sampler.n_samples=1e11", "memory on each rank.*n_samples"),
        ("model.kind=python", "needs factory"),
        ("model.factory=missing.py:f", "missing.py: there is no such file"),
        ("steps", "section.key=value"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(config, setting, message):
    with pytest.raises(vmc.InputError, match=message):
        vmc.solve(config, overrides=[setting])
    assert list(config.parent.iterdir()) == [config]


def test_broken_and_missing_files(config):
    config.write_text(SYSTEM + "j = [1,\nh 2\n")
    with pytest.raises(vmc.InputError, match=r"c.toml: not valid TOML.*line 5"):
        read_config(config)
    with pytest.raises(vmc.InputError, match=r"other\.toml: there is no such file"):
        read_config("other.toml")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def built(): pass", "no function 'build'. Did you mean 'built'"),
        ("def build(:", "m.py, line 1"),
        ("def build():\n    return 1 / 0", "m.py, line 2: ZeroDivisionError"),
        ("def build(width): pass", "missing a required argument: 'width'"),
        ("def build(): return 3", "must be a flax module"),
        ("from flax import linen\ndef build(): return linen.Dense(1)", r"returned shape \(7, 1\)"),
        (
            "from flax import linen as nn\nclass build(nn.Module):\n    @nn.compact\n"
            "    def __call__(self, x): return nn.Dense(1)(x - x.mean(0))[:, 0]",
            "depends on the others in its batch",
        ),
    ],
)
def test_bad_python_models_are_named(config, source, message):
    (config.parent / "m.py").write_text(source)
    with pytest.raises(vmc.InputError, match=message):
        entry.check(config, ["model.factory=m.py:build"])


def test_check_prints_a_config_that_resolves_to_itself(config):
    text = entry.check(config, ["sampler.n_samples=1000", "sampler.n_chains=16"])
    assert "rounded up to 1008" in text
    assert "# Memory: about" in text
    assert list(config.parent.iterdir()) == [config]
    config.write_text(text)
    assert tomllib.loads(entry.check(config)) == tomllib.loads(text)


@pytest.mark.parametrize(("n_samples", "form"), [(32, "sample_space"), (4096, "dense")])
def test_sr_is_solved_in_the_smaller_space(config, n_samples, form):
    resolved = tomllib.loads(entry.check(config, [f"sampler.n_samples={n_samples}"]))
    assert resolved["optimizer"]["qgt"] == form


def test_the_default_learning_rate_follows_the_energy_scale(config):
    def rate(j):
        return tomllib.loads(entry.check(config, [f"system.j={j}"]))["optimizer"]["learning_rate"]

    assert rate(100)["start"] == pytest.approx(rate(1)["start"] / 100)


def test_paths_after_set_start_from_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "c.toml").write_text('[system]\nkind = "python"\nfactory = "h.py:f"')
    overrides = ["system.args.data=3", "model.group=g.py:f", 'run.callbacks=["c.py:C"]', "output=7"]
    config = read_config("in/c.toml", overrides)
    assert (config.system.args, config.system.factory) == ({"data": 3}, f"{tmp_path}/in/h.py:f")
    found = config.model.group, *config.run.callbacks, config.output
    assert found == tuple(f"{tmp_path}/{name}" for name in ("g.py:f", "c.py:C", "7"))


@pytest.mark.parametrize(
    ("system", "minutes", "expected"),
    [
        ("lattice={kind='square',size=5}", 30, ("pair_product", None, "full")),
        ("lattice={kind='square',size=[6,8]}", 1, ("cnn", 8, "translation")),
        ("lattice={kind='square',size=[6,8]}", 60, ("cnn", 16, "translation")),
        ("lattice={kind='triangular',size=8}", 5, ("cnn", 8, "none")),
        ("lattice={kind='kagome',size=[3,4]}", 1, ("pair_product", None, "full")),
    ],
)
def test_the_default_model_follows_size_frustration_and_budget(config, system, minutes, expected):
    given = read_config(config, [f"system.{system}", f"run.max_minutes={minutes}"])
    system = build_system(given, read_inputs(given, vmc.start().world))
    setting = Setting(system, run=given.run)
    model, _ = complete_model(model_choice(given.model, setting), setting)
    assert (model.kind, model.get("width", None), model.symmetry) == expected
