PYTHON ?= python3
BIN := .venv/bin
# Three test processes, since many tests wait. Those that share servers or clusters stay in one.
PYTEST := $(BIN)/python -m pytest --numprocesses 3 --dist loadgroup --no-loadscope-reorder
# Tests and benchmarks start hundreds of processes, and each would compile the sources again.
unexport PYTHONDONTWRITEBYTECODE
# Idle BLAS threads would spin, and short-lived JVMs would optimise, on cores that tests need.
test test-all chaos: export OPENBLAS_THREAD_TIMEOUT = 4
test test-all chaos: export JAVA_TOOL_OPTIONS = -XX:TieredStopAtLevel=1

.PHONY: setup demo test test-all lint docs bench bench-paper bench-faults bench-memory bench-cases chaos up lock

setup: .venv/.ready

.venv/.ready: requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint requirements.txt uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --no-deps -r requirements.txt --editable .
	touch $@ .venv/.core

# The package alone, without its extras and the tools of its tests and benchmarks.
.venv/.core: requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint requirements.txt --editable .
	touch $@

demo: .venv/.core
	$(BIN)/python examples/demo.py

test: setup
	$(PYTEST) -m "not long" $(ARGS)

test-all: setup
	HAMA_EXAMPLES=40 $(PYTEST) $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# The manual, in site/. A warning is an error.
docs: setup
	NO_MKDOCS_2_WARNING=1 $(BIN)/python -m mkdocs build

bench: setup
	$(BIN)/python -m benchmarks.scoreboard $(ARGS)

bench-paper: setup
	$(BIN)/python -m benchmarks paper-multiply paper-cg paper-pagerank $(ARGS)

bench-faults: setup
	$(BIN)/python -m benchmarks lost-worker resumed-multiply slow-multiply slow-cg prefetch $(ARGS)

bench-memory: setup
	$(BIN)/python -m benchmarks many-vertices worker-share large-multiply large-pagerank \
		graph-memory both-directions-memory cg-memory $(ARGS)

bench-cases: setup
	$(BIN)/python -m benchmarks $(ARGS)

chaos: setup
	HAMA_CHAOS=$${HAMA_CHAOS:-100} $(BIN)/python -m pytest --numprocesses 2 tests/faults/test_chaos.py
	$(BIN)/python -m pytest tests/faults/test_network.py

up: setup
	$(BIN)/hama up $(ARGS)

# After a change of the dependencies in pyproject.toml.
lock: setup
	$(BIN)/uv pip compile --quiet pyproject.toml --all-extras --group dev --group bench \
		--universal --python-version 3.11 --custom-compile-command "make lock" -o requirements.txt
