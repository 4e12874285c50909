PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Without cached bytecode, each process that the tests start spends seconds on importing JAX.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint bench fuzz

demo: $(VENV)/.examples
	$(BIN)/python examples/poisson.py

test: $(VENV)/.dev
	$(BIN)/python -m pytest -q -n auto $(TESTS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy

bench: $(VENV)/.bench
	$(BIN)/python examples/benchmarks/compare.py --chart speedups.png

fuzz: $(VENV)/.dev
	$(BIN)/python -m pytest -q -n auto -m sweep
	$(BIN)/python -m tests.fuzzing --programs 10000 --workers 2

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# One stamp for each extra of pyproject.toml.
$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable ".[$*]"
	touch $@
