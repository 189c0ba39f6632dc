# Each target sets up what it needs in .venv. It takes Python 3.11 or later.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest -n auto --maxprocesses 4 --dist worksteal

.PHONY: demo test test-all lint docs bench

demo: $(VENV)/.base
	$(BIN)/python examples/heisenberg_ipeps.py

test: $(VENV)/.test
	$(PYTEST) -m "not slow"

test-all: $(VENV)/.test
	$(PYTEST)

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(VENV)/.test
	$(BIN)/mkdocs build --strict

bench: $(VENV)/.bench
	$(BIN)/python benchmarks/contraction.py $(ARGS)

BUILD := pyproject.toml setup.py tnad/_run/keys.c $(wildcard tnad/_kernel/*.?pp)

$(VENV)/.empty:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --upgrade "pip>=25.1"
	touch $@

$(VENV)/.base: $(VENV)/.empty $(BUILD)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.test: $(VENV)/.empty $(BUILD)
	$(BIN)/python -m pip install --quiet --no-compile --group test --editable ".[torch,jax,dask,plot]"
	touch $@

$(VENV)/.bench: $(VENV)/.test
	$(BIN)/python -m pip install --quiet --group bench
	touch $@
