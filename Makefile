VENV ?= .venv
PYTHON ?= python3
READY = $(VENV)/.installed
CUDA_COMPILER = $(VENV)/cuda-compiler/.installed
INSTALL = VENV="$(VENV)" PYTHON="$(PYTHON)" DEVICE="$(DEVICE)" CUDA="$(CUDA)" scripts/install.sh
# The environment's own mpirun, if it has one, comes before the system's.
RUN = PATH="$(abspath $(VENV))/bin:$$PATH"
# Open MPI asks for consent to run as root, or with more ranks than cores.
RUN += OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
RUN += OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe

.PHONY: run install test test-all test-openmpi test-slurm test-oldest lint docs bench scaling accuracy survey endurance gpu-check

run: $(READY)
	$(RUN) mpirun -n 2 python -m vmc.run drivers/heisenberg_chain.toml --fresh
	@$(RUN) python drivers/compare_with_exact.py runs/heisenberg_chain

# Asked for by name it always runs, so that it can take up a new compiler or MPI.
install:
	$(INSTALL)

$(READY): setup.cfg scripts/install.sh
	$(INSTALL)

test: $(READY) $(CUDA_COMPILER)
	$(RUN) pytest -n 2 --dist worksteal -m "not slow" $(ARGS)

test-all: $(READY) $(CUDA_COMPILER)
	$(RUN) pytest -n 2 --dist worksteal $(ARGS)

# The multi-rank tests again, on the system's Open MPI: tests/launch.py reads the variable.
test-openmpi: $(VENV)/openmpi/.installed
	$(RUN) VMC_TEST_OPENMPI="$(abspath $(VENV))/openmpi" \
		pytest -n 2 --dist worksteal -m "mpi and not one_mpi" $(ARGS)

test-slurm: $(READY)
	$(RUN) scripts/with_slurm.sh $(VENV)/slurm python tests/slurm.py

# The tests in one process, with the oldest version that setup.cfg allows of each dependency.
test-oldest: $(READY)
	$(RUN) pip install --quiet uv
	$(RUN) uv venv --clear $(VENV)/oldest
	$(RUN) uv pip install --python $(VENV)/oldest --resolution lowest-direct --editable '.[mpich,posterior]'
	$(RUN) uv pip install --python $(VENV)/oldest pytest hypothesis mkdocs networkx pandas pyscf
	$(VENV)/oldest/bin/pytest -m "not slow and not mpi" $(ARGS)

$(VENV)/openmpi/.installed: $(READY) scripts/install_openmpi.sh
	VENV="$(VENV)" scripts/install_openmpi.sh "$(@D)"

# With it, the tests compile for a GPU on a host that has none.
$(CUDA_COMPILER): $(READY) scripts/install_cuda_compiler.sh
	scripts/install_cuda_compiler.sh "$(VENV)/bin/python" "$(@D)"

gpu-check: $(READY)
	$(RUN) python -m benchmarks.gpu.check $(ARGS)

lint: $(READY)
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	$(RUN) lint-imports

docs: $(READY)
	$(RUN) mkdocs build --strict

bench: $(READY)
	$(RUN) python -m benchmarks.speed.steps $(ARGS)
	$(RUN) python -m benchmarks.speed.quench_race
	$(RUN) python -m benchmarks.speed.water
	$(RUN) python -m benchmarks.speed.first_answer
	$(RUN) python -m benchmarks.speed.correlations
	$(RUN) python -m benchmarks.scaling.two_ranks
	$(RUN) python -m benchmarks.scaling.projector
	$(RUN) python -m benchmarks.speed.set_up
	$(RUN) python -m benchmarks.speed.optimizers
	$(RUN) python -m benchmarks.speed.tenfold
	$(RUN) python -m benchmarks.speed.growth
	$(RUN) python -m benchmarks.speed.shortcuts
	$(RUN) python -m benchmarks.speed.memory_bound
	$(RUN) python -m benchmarks.speed.punctuality
	$(RUN) python -m benchmarks.speed.planning
	$(RUN) python -m benchmarks.speed.first_step

scaling: $(READY)
	$(RUN) python -m benchmarks.scaling.curves $(ARGS)

accuracy: $(READY)
	$(RUN) python -m benchmarks.accuracy.defaults $(ARGS)
	$(if $(ARGS),,$(RUN) mpirun -n 2 python -m benchmarks.accuracy.quenches)
	$(if $(ARGS),,$(RUN) python -m benchmarks.accuracy.fine_tuning)
	$(if $(ARGS),,$(RUN) python -m benchmarks.accuracy.hard_inputs)
	$(if $(ARGS),,$(RUN) python -m benchmarks.accuracy.sample_blocks)
	$(if $(ARGS),,$(RUN) python -m benchmarks.accuracy.float32)
	$(if $(ARGS),,$(RUN) python -m benchmarks.accuracy.projector)

survey: $(READY)
	$(RUN) python -m benchmarks.survey $(ARGS)

endurance: $(READY)
	$(RUN) python tests/kills.py $(ARGS)
	$(if $(ARGS),,$(RUN) python tests/histories.py)
