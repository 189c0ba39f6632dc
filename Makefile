# Each target sets up what it needs in .venv. It takes Python 3.11 or later.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
IN_PARALLEL := -n auto --maxprocesses 4 --dist worksteal
PYTEST := $(BIN)/python -m pytest $(IN_PARALLEL)
EVERYTHING := .[torch,jax,dask,plot]

.PHONY: demo test test-all test-device test-oldest test-newest lint docs bench

demo: $(VENV)/.base
	$(BIN)/python examples/heisenberg_ipeps.py

test: $(VENV)/.test
	$(PYTEST) -m "not slow"

test-all: $(VENV)/.test
	$(PYTEST)

# DEVICE is cuda, mps or simulated. For jax on a GPU, install its plugin in $(VENV) first.
test-device: $(VENV)/.test
	$(if $(DEVICE),,$(error name a device, as in "make test-device DEVICE=cuda"))
	TNAD_TEST_DEVICE=$(DEVICE) $(BIN)/python -m pytest tests/devices/on_an_accelerator.py
	TNAD_TEST_DEVICE=$(DEVICE) $(BIN)/python -m pytest -m "not slow"

# These test a built wheel. The oldest versions are the lower bounds in pyproject.toml.
LOWER_BOUNDS = $(shell sed -nE '/^dependencies/,/^.dependency-groups/s/.*"(.+)>=(.+)".*/"\1==\2.*"/p' pyproject.toml)
test-oldest: VERSIONS = $(LOWER_BOUNDS)
test-newest: VERSIONS = --upgrade --upgrade-strategy eager quimb
test-oldest test-newest: test-%:
	$(MAKE) VENV=.venv-$* .venv-$*/.empty
	.venv-$*/bin/python -m pip install --quiet --group test-tools $(VERSIONS) "$(EVERYTHING)"
	.venv-$*/bin/python tests/installed.py
	PYTHONSAFEPATH=1 .venv-$*/bin/python -m pytest $(IN_PARALLEL) -m "not slow"

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(VENV)/.test
	$(BIN)/mkdocs build --strict

bench: $(VENV)/.bench
	$(BIN)/python benchmarks/contraction.py $(if $(DEVICE),--device $(DEVICE)) $(ARGS)

BUILD := pyproject.toml setup.py tnad/_run/keys.c $(wildcard tnad/_kernel/*.hpp tnad/_kernel/*/*.?pp)

$(VENV)/.empty:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --upgrade "pip>=25.1"
	touch $@

$(VENV)/.base: $(VENV)/.empty $(BUILD)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.test: $(VENV)/.empty $(BUILD)
	$(BIN)/python -m pip install --quiet --no-compile --group test --editable "$(EVERYTHING)"
	touch $@

$(VENV)/.bench: $(VENV)/.test
	$(BIN)/python -m pip install --quiet --group bench
	touch $@
