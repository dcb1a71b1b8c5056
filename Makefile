PYTHON ?= python3
BIN := .venv/bin

DATA ?= ../shared/data
WORK ?= build/benchmarks

.PHONY: demo test benchmarks gpu

demo: .venv/installed
	$(BIN)/manystream demo

test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest --numprocesses 2 --dist worksteal

benchmarks: .venv/installed
	$(BIN)/python benchmarks/run_all.py $(DATA) $(WORK)

gpu: .venv/installed
	$(BIN)/python benchmarks/run_all.py $(DATA) $(WORK) --gpu

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
