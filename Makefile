PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test test-slow lint benchmark test-install test-oldest test-cluster test-torch-npu test-aarch64

run: .venv/installed
	$(BIN)/snakemake -j8 all

test: .venv/installed-test
	$(BIN)/pytest -n 3 --dist loadfile -m "not slow"

test-slow: .venv/installed-test
	$(BIN)/pytest -n 3 --dist loadfile -m slow

lint: .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/snakefmt --check Snakefile workflow

benchmark: .venv/installed
	$(BIN)/python -m benchmarks

test-install:
	PYTHON=$(PYTHON) bash .ci/install

test-oldest: .venv/installed
	PYTHON=$(PYTHON) bash .ci/oldest

test-cluster: .venv-slurm/installed
	bash .ci/cluster

test-torch-npu:
	PYTHON=$(PYTHON) bash .ci/torch-npu

test-aarch64: .venv/installed-test
	bash .ci/aarch64

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	$(BIN)/python -m compileall -q scripts
	touch $@

.venv/installed-%: .venv/installed
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@

# Once installed, the Slurm plugin calls scontrol whenever Snakemake starts, so it is kept apart.
.venv-slurm/installed: pyproject.toml
	$(PYTHON) -m venv .venv-slurm
	.venv-slurm/bin/pip install --quiet --editable ".[slurm]" pytest
	touch $@
