#!/usr/bin/env bash
# Builds mpi4jax for the system's Open MPI into $1, beside an environment that uses MPICH.
set -euo pipefail
VENV=${VENV:-.venv}
mpicc=$(command -v mpicc.openmpi) ||
    { echo "No Open MPI. On Debian: apt-get install openmpi-bin libopenmpi-dev" >&2; exit 1; }
mkdir -p "$1/no-cuda"
# Ahead of the environment's own include folder, which holds MPICH's mpi.h.
CPPFLAGS=$("$mpicc" --showme:compile)
export CPPFLAGS
CUDA_PATH=$(realpath "$1/no-cuda") MPI4JAX_BUILD_MPICC=$mpicc MPI4PY_MPIABI=openmpi \
    MPI4PY_LIBMPI=libmpi.so.40 "$VENV/bin/python" -m pip --disable-pip-version-check --quiet \
    install --no-build-isolation --no-cache-dir --no-deps --upgrade --target "$1" "mpi4jax>=0.9.1"
touch "$1/.installed"
