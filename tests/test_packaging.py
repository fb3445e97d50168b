"""The package works away from the checkout."""

import shutil
import subprocess
import zipfile

import pytest

from launch import ROOT, result_of, succeed, write_config
from tiers import slow

pytestmark = [pytest.mark.mpi, pytest.mark.one_mpi]

CONFIG = {
    "system": {"kind": "ising", "lattice": {"kind": "chain", "size": [4]}, "h": 1},
    "run": {"steps": 2, "kernels": "jax"},
}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    copy = tmp_path_factory.mktemp("source") / "vmc"
    ignored = shutil.ignore_patterns(".*", "runs", "build", "__pycache__", "*.egg-info")
    shutil.copytree(ROOT, copy, ignore=ignored)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Copy"]):
        subprocess.run(["git", *arguments], cwd=copy, check=True)
    return copy


def pip(*arguments):
    succeed("-m", "pip", *arguments, "--no-deps", "--no-build-isolation")


@pytest.mark.parametrize("origin", ["wheel", slow("git")])
def test_an_installed_copy_runs_on_two_ranks(repository, tmp_path, origin):
    source = f"git+{repository.as_uri()}"
    if origin == "wheel":
        pip("wheel", repository, "--wheel-dir", tmp_path)
        (source,) = tmp_path.glob("vmc-*-py3-none-any.whl")
        names = zipfile.ZipFile(source).namelist()
        kernels = {str(path.relative_to(ROOT)) for path in ROOT.glob("vmc/kernels/cuda/*.cu*")}
        assert kernels < set(names)
        tops = {name.split("/")[0] for name in names}
        assert {top for top in tops if not top.endswith(".dist-info")} == {"vmc"}
    pip("install", "--target", tmp_path / "installed", source)

    env = {"PYTHONPATH": str(tmp_path / "installed")}
    write_config(tmp_path / "c.toml", CONFIG)
    # The editable install of the checkout must not stand in for any module.
    program = (
        "import sys, vmc; vmc.solve('c.toml');"
        "files = [m.__file__ for name, m in sys.modules.items() if name.split('.')[0] == 'vmc'];"
        f"assert all(file.startswith({str(tmp_path)!r}) for file in files)"
    )
    succeed("-c", program, ranks=2, cwd=tmp_path, env=env)
    assert result_of(tmp_path / "runs" / "c")["n_ranks"] == 2
