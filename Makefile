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

benchmarks: .venv/peers
	$(BIN)/python benchmarks/run_all.py $(DATA) $(WORK)

gpu: .venv/installed
	$(BIN)/python benchmarks/run_all.py $(DATA) $(WORK) --gpu

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

# Only Silero's ONNX file is used, and pyctcdecode asks for NumPy 1 but runs on 2. So their requirements are left out.
.venv/peers: .venv/installed benchmarks/requirements.txt
	$(BIN)/pip install --quiet --constraint constraints.txt --requirement benchmarks/requirements.txt
	$(BIN)/pip install --quiet --no-deps pyctcdecode silero-vad
	touch $@
