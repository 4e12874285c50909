PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Without cached bytecode, each process that the tests start spends seconds on importing JAX.
unexport PYTHONDONTWRITEBYTECODE
PYTEST := $(BIN)/python -m pytest -q -n auto --dist worksteal

.PHONY: demo test lint bench gpu gpu-model fuzz

demo: $(VENV)/.examples
	$(BIN)/python examples/poisson.py

# XLA's flags hold for a whole process, so there are two runs. Status 5 says that TESTS chose nothing for one of them.
test: $(VENV)/.dev
	$(PYTEST) --quick-xla $(TESTS) || [ $$? = 5 ]
	$(PYTEST) -m "full_xla and not sweep" $(TESTS) || [ $$? = 5 ]

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy

bench: $(VENV)/.bench
	$(BIN)/python examples/benchmarks/compare.py --chart speedups.png $(WORKLOADS)

# On a machine with an NVIDIA GPU: the tests that need one, then a table of timings. Ten minutes, once installed.
gpu: export JAX_PLATFORMS = cuda,cpu
gpu: export XLA_PYTHON_CLIENT_PREALLOCATE = false
gpu: $(VENV)/.dev $(VENV)/.bench $(VENV)/.cuda
	$(BIN)/python -c "import jax; print(jax.devices('gpu'))"
	timeout 200 $(PYTEST) --maxprocesses 8 -m gpu tests/devices; tested=$$?; \
	$(BIN)/python examples/benchmarks/compare.py --points 65536 --minutes 6 reference pirate_kdv hyperelastic flow \
	&& exit $$tested

# Without a GPU: what XLA's compiler for one makes of the workloads. The plugin stays off the usual path.
gpu-model: $(VENV)/.bench $(VENV)/gpu-compiler
	PYTHONPATH=$(VENV)/gpu-compiler $(BIN)/python examples/benchmarks/gpu_model.py $(or $(WORKLOADS),reference)

$(VENV)/gpu-compiler: $(VENV)/.bench
	version=$$($(BIN)/python -c "import jaxlib; print(jaxlib.__version__)"); \
	$(BIN)/python -m pip install --quiet --no-deps --upgrade --target $@ jax-cuda12-plugin==$$version \
	jax-cuda12-pjrt==$$version nvidia-cuda-nvcc-cu12 nvidia-cuda-runtime-cu12

# Every test, the sweeps included, with XLA at its full effort. Then random programs.
fuzz: $(VENV)/.dev
	$(PYTEST) -m ""
	$(BIN)/python -m tests.fuzzing --programs 10000 --workers 2

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# One stamp for each extra of pyproject.toml.
$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable ".[$*]"
	touch $@
