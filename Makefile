# Every target does its own set-up, in .venv.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python
PYTEST := $(BIN)/python -m pytest -q

.PHONY: demo test test-slow test-lowest test-extras test-faults test-cluster lint bench bench-peers

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet uv

$(VENV)/core: pyproject.toml | $(BIN)/uv
	$(INSTALL) --editable '.[plot]'
	touch $@

# torch comes through pip, which honours a site's own build of it. Of weaver, only the data code is used.
$(VENV)/everything: pyproject.toml | $(BIN)/uv
	$(BIN)/pip install --quiet torch==2.13.0
	$(INSTALL) --editable '.[all,onnx,keras]' --group test --group lint
	$(INSTALL) --no-deps weaver-core==0.5.5
	touch $@

demo: $(VENV)/core
	$(BIN)/dcdask demo

test: $(VENV)/everything
	$(PYTEST) -n auto --maxprocesses 8 --dist loadfile -m 'not (slow or cluster or faults or extras)'

test-slow: $(VENV)/everything
	$(PYTEST) -n auto --maxprocesses 8 --dist loadfile -m 'slow and not (cluster or faults)'

# At the lowest versions that pyproject.toml allows, in an environment of its own.
test-lowest:
	$(MAKE) VENV=.venv-lowest .venv-lowest/lowest test

$(VENV)/lowest: $(VENV)/everything
	$(BIN)/uv pip compile --quiet --python $(BIN)/python --resolution lowest-direct --no-deps --only-binary :all: \
		--extra all --extra onnx --extra keras pyproject.toml > $@.txt
	$(INSTALL) --requirements $@.txt
	touch $@

test-extras: $(VENV)/everything
	$(PYTEST) -m extras

test-faults: $(VENV)/everything
	$(PYTEST) -n auto --maxprocesses 8 -rP -m faults

# SERVICES='slurm s3' picks some. The tests install and start them.
test-cluster: $(VENV)/everything
	DCDASK_SERVICES='$(SERVICES)' $(PYTEST) -m cluster

lint: $(VENV)/everything
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# ONLY='loading report' picks some.
bench: $(VENV)/everything
	set -e; for script in $(if $(ONLY),$(ONLY:%=benchmarks/bench_%.py),benchmarks/bench_*.py); do \
		echo "== $$script"; $(BIN)/python $$script; done

bench-peers: $(VENV)/everything
	$(BIN)/python benchmarks/against_peers.py
