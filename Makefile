PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Without cached bytecode, each process that the tests start spends seconds on importing JAX.
unexport PYTHONDONTWRITEBYTECODE
PYTEST := $(BIN)/python -m pytest -q -n auto --dist worksteal

.PHONY: demo test lint bench fuzz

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
	$(BIN)/python examples/benchmarks/compare.py --chart speedups.png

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
