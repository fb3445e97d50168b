#!/usr/bin/env bash
# Builds the environment in $VENV: vmc, its tools, an MPI if the system has none, and mpi4jax.
set -euo pipefail
cd "$(dirname "$0")/.."

VENV=${VENV:-.venv}
PYTHON=${PYTHON:-python3}
"$PYTHON" -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
    { echo "vmc needs Python 3.11 or later. Name one: make PYTHON=python3.12" >&2; exit 1; }
[ -x "$VENV/bin/pip" ] || "$PYTHON" -m venv "$VENV" || {
    echo "$PYTHON cannot make an environment. Install python3-venv, or name a Python that" \
        "has it, as those of conda, uv and pyenv do: make PYTHON=/path/to/python" >&2
    exit 1
}
VENV=$(cd "$VENV" && pwd)
pip() { "$VENV/bin/python" -m pip --disable-pip-version-check --quiet "$@"; }

extras=dev
mpicc=${MPICC:-$(command -v mpicc || true)}
if [ -z "$mpicc" ] || [ "${MPI:-}" = mpich ] || [ -x "$VENV/bin/mpicc" ]; then
    mpicc=$VENV/bin/mpicc
    extras+=,mpich
fi
if nvidia-smi -L 2>/dev/null | grep -q GPU; then
    extras+=,cuda
else
    # mpi4jax builds its CUDA part wherever it finds a toolkit; an empty folder stops that.
    mkdir -p "$VENV/no-cuda"
    export CUDA_PATH=$VENV/no-cuda
fi

echo "Installing vmc[$extras] into $VENV. This takes a few minutes."
pip install --editable ".[$extras]" "setuptools>=82.0.1" wheel nanobind

echo "Building mpi4jax with $mpicc."
# Without isolation, to build against the jax that will run it; without the cache, because
# the path of the MPI library is baked in.
if ! MPI4JAX_BUILD_MPICC=$mpicc pip install --no-build-isolation --no-cache-dir --no-deps \
    --force-reinstall "mpi4jax>=0.9.1" >"$VENV/mpi4jax-build.log" 2>&1; then
    echo "mpi4jax did not build: it needs a C++ compiler and Python's headers." >&2
    echo "See $VENV/mpi4jax-build.log. Runs will use the slower mpi4py collectives." >&2
fi
touch "$VENV/.installed"
