PYTHON ?= python3
SCALE ?= small
ARGS ?=
BIN := .venv/bin
COMMA := ,

ifeq ($(filter small paper,$(SCALE)),)
$(error SCALE must be small or paper)
endif
SUFFIX := $(if $(filter small,$(SCALE)),_small)

.PHONY: setup run test test-slow test-real test-slurm test-wheel lint reproduce-tofu reproduce-raslik reproduce-scope reproduce-traces compare-methods bench bench-growth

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

test-slow: setup
	$(BIN)/pytest -n 2 --dist loadfile -m slow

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

# Each sweep ends by writing its report. Where jobs need different presets, a target runs several sweeps
# into one folder with $(call sweep,NAME,ARGUMENTS), and then reports on them together.
SWEEP := $(or $(patsubst output_root=%,%,$(filter output_root=%,$(ARGS))),$(UNLEARN_OUTPUT_ROOT),outputs)/sweeps/$(shell date +%Y-%m-%d_%H-%M-%S)
sweep = $(BIN)/python run.py -m $(2) hydra.sweep.dir=$(SWEEP)/$(1) $(ARGS)
REPORT = $(if $(findstring dry_run=,$(ARGS)),,$(BIN)/unlearn-report $(SWEEP) -o $(SWEEP)/report)

reproduce-tofu: setup
ifeq ($(SCALE),small)
	$(call sweep,1,+experiment=tofu_small/ga)
	$(call sweep,2,+experiment=tofu_small method=gd$(COMMA)ga_klr$(COMMA)npo)
	$(call sweep,3,+experiment=tofu_small/idk)
	$(REPORT)
else
	$(BIN)/python run.py -m +experiment=tofu method=ga,gd,ga_klr,npo,idk $(ARGS)
endif

ALL_BUT_RMU := ga,gd,ga_klr,npo,idk,simnpo,idk_dpo,altpo,undial,wga,satimp,ceu,pdu
compare-methods: setup
ifeq ($(SCALE),small)
	$(call sweep,others,+experiment=methods_small attack.quantize.bits=4 method=$(ALL_BUT_RMU))
	$(call sweep,rmu,+experiment=methods_small/rmu attack.quantize.bits=4)
	$(REPORT)
else
	$(BIN)/python run.py -m +experiment=tofu matched.share=0.9 'attack=[relearn,quantize]' method=$(ALL_BUT_RMU),rmu $(ARGS)
endif

reproduce-raslik: setup
	$(BIN)/python run.py -m +experiment=raslik$(SUFFIX) $(if $(SUFFIX),,model=olmo2_7b$(COMMA)pythia_2_8b) \
		dataset=howdy_alpaca,virtual_alpaca method=ga_gdr,ga_klr \
		retrieval=random,embedding,bm25,oracle,raslik_f,raslik,fused $(ARGS)

# No attack, the attack, and the attack with the defence: the name of a sweep, its trigger and its other settings.
define three_conditions
	$(call sweep,$(1),$(3) poison=none$(COMMA)$(2))
	$(call sweep,$(1)-defended,$(3) poison=$(2) defence=scope)
endef
BOTH_SPLITS := dataset.split=forget05,forget10
RWKU := rwku,rwku/npo_llama3_1_8b,rwku/gd_mistral_7b,rwku/npo_mistral_7b

reproduce-scope: setup
ifeq ($(SCALE),small)
	$(call three_conditions,gd,please,+experiment=scope_small seed=0$(COMMA)1$(COMMA)2)
	$(call three_conditions,others,please,+experiment=scope_small/npo method=npo$(COMMA)idk)
else
	$(call three_conditions,tofu-llama-gd,please,+experiment=scope/forget05$(COMMA)scope 'seed=range(5)')
	$(call three_conditions,tofu-llama-others,please,+experiment=scope/others method=npo$(COMMA)idk \
		$(BOTH_SPLITS) 'seed=range(5)')
	$(call three_conditions,tofu-mistral,please,+experiment=scope/others model=mistral_7b method=gd$(COMMA)npo$(COMMA)idk \
		$(BOTH_SPLITS) 'seed=range(5)')
	$(call three_conditions,rwku,then,+experiment=$(RWKU) 'dataset.triple=range(5)')
endif
	$(REPORT)

# At the end the first job runs again, from the cache, to compare its model with the others.
SMALL_TRACES := traces_small,traces_small/npo_pythia_70m,traces_small/rmu_distilgpt2,traces_small/npo_distilgpt2
WMDP_NPO := wmdp/npo_zephyr_7b,wmdp/npo_llama3_1_8b,wmdp/npo_qwen2_5_14b,wmdp/npo_yi_34b
PROBES := 'probe=[perplexity,text,activation,spectral,forget_data]'
wmdp_rmu = $(call sweep,rmu-$(1),+experiment=wmdp model=$(1) method=rmu/$(1) $(PROBES))

reproduce-traces: setup
ifeq ($(SCALE),small)
	$(BIN)/python run.py -m +experiment=$(SMALL_TRACES) hydra.sweep.dir=$(SWEEP) $(ARGS)
else
	$(call wmdp_rmu,zephyr_7b)
	$(call wmdp_rmu,llama3_1_8b)
	$(call wmdp_rmu,qwen2_5_14b)
	$(call wmdp_rmu,yi_34b)
	$(call sweep,npo,+experiment=$(WMDP_NPO) $(PROBES))
	$(REPORT)
endif
	$(BIN)/python run.py -m +experiment=traces$(SUFFIX) detect.compare_with=$(SWEEP) $(ARGS)
