# Every target does its own set-up, in .venv. Pass keys as ARGS: make compare ARGS="data=photos"
PYTHON ?= python3
BIN := .venv/bin

.PHONY: compare test lint bench gpu-check cluster-check lowest-check

compare: .venv/installed-base
	@$(BIN)/headtohead compare $(ARGS)

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-dev
	$(BIN)/python scripts/bench.py $(ARGS)

gpu-check: .venv/installed-dev
	$(BIN)/python -c "import sys, torch; torch.cuda.is_available() or sys.exit('There is no CUDA device.')"
	$(BIN)/pytest -m gpu
	$(BIN)/python scripts/bench.py --rows gpu $(ARGS)

cluster-check: .venv/installed-dev .venv/installed-ray
	scripts/slurm_local.sh start
	$(BIN)/pytest -m cluster; status=$$?; scripts/slurm_local.sh stop; exit $$status

# The tests that run a study, a report, an export and a search. ARGS=tests runs them all.
lowest-check: .venv-lowest/installed
	.venv-lowest/bin/pytest --numprocesses=auto --maxprocesses=4 $(or $(ARGS),tests/test_whole_job.py)

.venv-lowest/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv-lowest
	$(PYTHON) scripts/lowest_versions.py > .venv-lowest/pins.txt
	.venv-lowest/bin/pip install --quiet --constraint .venv-lowest/pins.txt --editable ".[dev,ray]"
	@touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --upgrade pip

.venv/installed-%: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing into .venv. The first time, torch makes this a few minutes."
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".$(if $(filter base,$*),,[$*])"
	@touch $@
