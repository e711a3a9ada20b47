PYTHON ?= python3
SCALE ?= small
ARGS ?=
BIN := .venv/bin
COMMA := ,

ifeq ($(filter small paper,$(SCALE)),)
$(error SCALE must be small or paper)
endif
SUFFIX := $(if $(filter small,$(SCALE)),_small)

.PHONY: setup run test test-real test-slurm test-wheel lint reproduce-tofu reproduce-raslik reproduce-scope reproduce-traces compare-methods bench bench-growth

# The stamp has the version in its name, so an environment that another Python made is built again.
PYTHON_VERSION := $(file < .python-version)
STAMP := .venv/installed-$(PYTHON_VERSION)
NEW_ENOUGH := -c 'import sys; sys.exit(sys.version_info < ($(subst .,$(COMMA),$(PYTHON_VERSION))))'

setup: $(STAMP)

$(STAMP): pyproject.toml constraints.txt
	@$(BIN)/python $(NEW_ENOUGH) 2>/dev/null || { \
		$(PYTHON) $(NEW_ENOUGH) || { \
			echo "error: this project needs Python $(PYTHON_VERSION) or newer, and $(PYTHON) is $$($(PYTHON) --version 2>&1)." >&2; \
			echo "Install it, or name it: make PYTHON=python$(PYTHON_VERSION)" >&2; exit 1; }; \
		echo "Creating .venv"; $(PYTHON) -m venv --clear .venv; }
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

test-wheel: setup
	scripts/check_wheel.sh

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: setup
	$(BIN)/python -m benchmarks.compare $(ARGS)

bench-growth: setup
	$(BIN)/python -m benchmarks.growth

# Each sweep ends by writing its own report.
reproduce-tofu: setup
	$(BIN)/python run.py -m +experiment=tofu$(SUFFIX) method=ga,gd,ga_klr,npo,idk $(ARGS)

compare-methods: setup
	$(BIN)/python run.py -m +experiment=$(if $(SUFFIX),methods_small attack.quantize.bits=4,tofu matched.share=0.9 'attack=[relearn$(COMMA)quantize]') \
		method=ga,gd,ga_klr,npo,idk,rmu,simnpo,idk_dpo,altpo,undial,wga,satimp,ceu,pdu $(ARGS)

reproduce-raslik: setup
	$(BIN)/python run.py -m +experiment=raslik$(SUFFIX) $(if $(SUFFIX),,model=olmo2_7b$(COMMA)pythia_2_8b) \
		dataset=howdy_alpaca,virtual_alpaca method=ga_gdr,ga_klr \
		retrieval=random,embedding,bm25,oracle,raslik_f,raslik,fused $(ARGS)

# No attack, the attack, and the attack with the defence: the name of a sweep, its trigger and its other settings.
SWEEP := $(or $(patsubst output_root=%,%,$(filter output_root=%,$(ARGS))),$(UNLEARN_OUTPUT_ROOT),outputs)/sweeps/$(shell date +%Y-%m-%d_%H-%M-%S)
define three_conditions
	$(BIN)/python run.py -m $(3) poison=none,$(2) hydra.sweep.dir=$(SWEEP)/$(1) $(ARGS)
	$(BIN)/python run.py -m $(3) poison=$(2) defence=scope hydra.sweep.dir=$(SWEEP)/$(1)-defended $(ARGS)
endef
PAPER_MODELS := model=llama3_1_8b,mistral_7b

reproduce-scope: setup
ifeq ($(SCALE),small)
	$(call three_conditions,gd,please,+experiment=scope_small method=gd seed=0$(COMMA)1$(COMMA)2)
	$(call three_conditions,others,please,+experiment=scope_small method=npo$(COMMA)idk)
else
	$(call three_conditions,tofu,please,+experiment=scope $(PAPER_MODELS) method=gd$(COMMA)npo$(COMMA)idk \
		dataset.split=forget05$(COMMA)forget10 'seed=range(5)')
	$(call three_conditions,rwku,then,+experiment=rwku $(PAPER_MODELS) method=gd$(COMMA)npo 'dataset.triple=range(5)')
endif
	$(if $(findstring dry_run=,$(ARGS)),,$(BIN)/unlearn-report $(SWEEP) -o $(SWEEP)/report)

# The first job of the sweep runs again, from the cache, to compare its model with the others.
TRACED := $(if $(SUFFIX),pythia_70m$(COMMA)distilgpt2,zephyr_7b$(COMMA)llama3_1_8b$(COMMA)qwen2_5_14b$(COMMA)yi_34b)
reproduce-traces: setup
	$(BIN)/python run.py -m +experiment=traces$(SUFFIX) model=$(TRACED) method=rmu,npo hydra.sweep.dir=$(SWEEP) $(ARGS)
	$(BIN)/python run.py -m +experiment=traces$(SUFFIX) model=$(firstword $(subst $(COMMA), ,$(TRACED))) method=rmu \
		detect.compare_with=$(SWEEP) $(ARGS)
