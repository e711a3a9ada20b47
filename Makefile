PYTHON ?= python3
SCALE ?= small
ARGS ?=
BIN := .venv/bin
OUTPUTS := $(or $(UNLEARN_OUTPUT_ROOT),outputs)
STAMP := $(shell date +%Y-%m-%d_%H-%M-%S)

ifeq ($(filter small paper,$(SCALE)),)
$(error SCALE must be small or paper)
endif
SUFFIX := $(if $(filter small,$(SCALE)),_small)

.PHONY: setup run test test-real test-slurm lint reproduce-tofu

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt torch
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@

run: setup
	$(BIN)/python run.py +experiment=quickstart $(ARGS)

test: setup
	$(BIN)/pytest -n 2 --dist loadfile

test-real: setup
	$(BIN)/pytest -m real_data

test-slurm: setup
	scripts/with_slurm.sh $(BIN)/pytest -m slurm

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

reproduce-tofu: SWEEP = $(OUTPUTS)/sweeps/tofu$(SUFFIX)_$(STAMP)
reproduce-tofu: setup
	$(BIN)/python run.py -m +experiment=tofu$(SUFFIX) method=ga,gd,ga_klr,npo,idk 'hydra.sweep.dir="$(SWEEP)"' $(ARGS)
