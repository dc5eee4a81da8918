PYTHON ?= python3
BIN := .venv/bin
CYTHON := $(shell find src/kernels -name '*.pyx' -o -name '*.pxi')

.PHONY: demo test lint bench race

demo: .venv/built
	$(BIN)/python -m bench.demo

test: .venv/built
	$(BIN)/python -m pytest -n 2 --dist loadgroup $(ARGS)

lint: .venv/built
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	PATH="$(BIN):$$PATH" cython-lint $(CYTHON)

# Where these two are set they hold NumPy to older instructions, which would flatter fastml.
bench race: TIMED := env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python

bench: .venv/built
	$(TIMED) -m pytest bench --benchmark-columns=min,median --benchmark-sort=min --benchmark-max-time=0.3 $(ARGS)

race: .venv/built .venv/peers
	$(TIMED) -m bench.race $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/built: pyproject.toml setup.py $(CYTHON) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

.venv/peers: pyproject.toml | .venv/built
	$(BIN)/python -m pip install --quiet --editable '.[bench]'
	touch $@
