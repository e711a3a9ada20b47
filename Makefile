PYTHON ?= python3
SCALE ?= small
ARGS ?=
BIN := .venv/bin
COMMA := ,

ifeq ($(filter small paper,$(SCALE)),)
$(error SCALE must be small or paper)
endif
SUFFIX := $(if $(filter small,$(SCALE)),_small)

.PHONY: setup run test test-real test-slurm lint reproduce-tofu reproduce-raslik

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

# Each sweep ends by writing its own report.
reproduce-tofu: setup
	$(BIN)/python run.py -m +experiment=tofu$(SUFFIX) method=ga,gd,ga_klr,npo,idk $(ARGS)

reproduce-raslik: setup
	$(BIN)/python run.py -m +experiment=raslik$(SUFFIX) $(if $(SUFFIX),,model=olmo2_7b$(COMMA)pythia_2_8b) \
		dataset=howdy_alpaca,virtual_alpaca method=ga_gdr,ga_klr \
		retrieval=random,embedding,bm25,oracle,raslik_f,raslik,fused $(ARGS)
