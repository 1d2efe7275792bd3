PYTHON ?= python3
BIN := .venv/bin
TESTS := not slow
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt

.PHONY: demo test test-slow setup lint reference

demo: .venv/.library
	$(BIN)/fedgauge demo --out results/demo

# One thread a test process: idle OpenMP threads spin, and would slow the other processes.
# Without cached bytecode, every process that a test starts would compile PyTorch anew.
test: setup
	OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --quiet --numprocesses auto --maxprocesses 4 \
		--dist loadfile --no-loadscope-reorder -m "$(TESTS)"

test-slow:
	$(MAKE) test TESTS=slow

setup: .venv/.tools

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

reference: .venv/.library
	$(BIN)/python docs/build_reference.py

$(BIN)/python:
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "fedgauge needs Python 3.11 or later; run make with PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.library: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/.tools: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	touch $@ .venv/.library
