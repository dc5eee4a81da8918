PYTHON ?= python3
BIN := .venv/bin
CYTHON := $(shell find src/kernels -name '*.pyx' -o -name '*.pxi')

.PHONY: demo test test-bounds lint bench race sweep

demo: .venv/built
	$(BIN)/python -m bench.demo

test: .venv/built
	$(BIN)/python -m pytest -n 2 --dist loadgroup $(ARGS)

# The checked Cython build replaces the fast one, which the next target to need it builds again.
test-bounds: .venv/built
	rm $<
	FASTML_BOUNDSCHECK=1 $(BIN)/python setup.py --quiet build_ext --inplace --force --build-lib build/checked/lib
	NUMBA_BOUNDSCHECK=1 $(BIN)/python -m pytest -n 2 --dist loadgroup $(ARGS)

lint: .venv/built
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	PATH="$(BIN):$$PATH" cython-lint $(CYTHON)

# Where these two are set they hold NumPy to older instructions, which would flatter fastml.
bench race sweep: TIMED := env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python

bench: .venv/built
	$(TIMED) -m pytest bench --benchmark-columns=min,median --benchmark-sort=min --benchmark-max-time=0.3 $(ARGS)

race: .venv/built .venv/peers
	$(TIMED) -m bench.race $(ARGS)

sweep: .venv/built
	$(TIMED) -m bench.sweep $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/built: pyproject.toml setup.py $(CYTHON) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

.venv/peers: pyproject.toml | .venv/built
	$(BIN)/python -m pip install --quiet --editable '.[bench]'
	touch $@
