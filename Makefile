PYTHON ?= python3
PAPERS ?= $(sort $(wildcard config/paper/*.yaml))
STUDIES ?= config/config.yaml config/squad.yaml $(filter-out %/birds.yaml,$(sort $(wildcard config/studies/*.yaml)))
# An older torch, such as 2.9, in place of the locked one. The choice is remembered.
LAST_TORCH := $(shell cat .venv/torch-release 2>/dev/null)
TORCH ?= $(LAST_TORCH)
BIN := .venv/bin
# An environment remembers its own path, so a checkout that was moved or copied installs again.
INSTALLED := .venv/installed$(TORCH)-$(firstword $(shell pwd -P | cksum))

.PHONY: run install studies papers rehearse test test-quick test-gpu test-install test-cluster lint format bench reference lock

run: $(INSTALLED)
	@$(BIN)/attriflow run $(or $(CONFIG),config/config.yaml) $(ARGS)

install: $(INSTALLED)

# `python -m findings CONFIG` makes a study's results the ones that later runs are compared with.
studies: $(INSTALLED)
	@$(BIN)/attriflow launch $(STUDIES) $(ARGS)
	@disagreeing=; for table in findings/*/means.csv; do \
		study=results/$$(basename $$(dirname $$table)); \
		[ ! -d $$study ] || $(BIN)/attriflow compare $$table $$study || disagreeing="$$disagreeing $$study"; \
	done; [ -z "$$disagreeing" ] || { echo "These do not agree with the results that we keep:$$disagreeing" >&2; exit 1; }

papers: $(INSTALLED)
	@$(BIN)/attriflow launch $(or $(CONFIG),$(PAPERS)) $(ARGS)

rehearse: $(INSTALLED)
	@$(BIN)/attriflow launch $(or $(CONFIG),$(PAPERS)) --rehearse $(ARGS)

# Many images forbid bytecode files. Each of the tests' processes would then compile attriflow again.
test test-quick test-cluster: export PYTHONDONTWRITEBYTECODE :=

test: $(INSTALLED)
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder $(ARGS)

test-quick: $(INSTALLED)
	$(BIN)/pytest -n 2 --dist loadfile -m "not slow and not packaging" $(ARGS)

test-gpu: $(INSTALLED)
	$(BIN)/python tests/gpu_check.py $(ARGS)

test-install: $(INSTALLED)
	$(BIN)/pytest -m packaging tests/workflow/test_install.py

test-cluster: $(INSTALLED)
	tests/cluster/with-slurm.sh $(BIN)/pytest -m cluster tests/cluster $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/snakefmt --check Snakefile workflow
	$(BIN)/snakemake --lint

format: $(INSTALLED)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
	$(BIN)/snakefmt Snakefile workflow

bench: $(INSTALLED)
	$(BIN)/pip install --quiet --no-deps -r benchmarks/requirements.txt
	$(BIN)/python -m benchmarks $(ARGS)

# Regenerates config/README.md and the JSON schema from the config model, and the rule graph, which needs Graphviz.
reference: $(INSTALLED)
	$(BIN)/python -m attriflow.study.config.reference
	$(BIN)/snakemake --configfile docs/rulegraph.yaml --rulegraph | dot -Tsvg > docs/rulegraph.svg

# Needs uv. Quantus asks for OpenCV's desktop build, whose libGL cluster nodes lack.
lock:
	uv pip compile --quiet --universal --python-version 3.11 --extra dev --no-header --no-annotate $(ARGS) pyproject.toml \
		| sed 's/^opencv-python==/opencv-python-headless==/' > envs/requirements.lock

$(INSTALLED): envs/requirements.lock pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "attriflow needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(if $(filter-out x$(LAST_TORCH),x$(TORCH)),--clear) .venv
	@echo "Installing the locked packages into .venv; this takes a few minutes, once."
ifeq ($(TORCH),)
	$(BIN)/pip install --quiet --no-deps -r envs/requirements.lock
else
	@# That torch pins its own CUDA libraries, which must not lie beside the locked ones. Torch 2.N goes with torchvision 0.(N+15).
	grep -vE '^(torch|triton|nvidia-|cuda-)' envs/requirements.lock > .venv/without-torch.lock
	$(BIN)/pip install --quiet --no-deps -r .venv/without-torch.lock
	$(BIN)/pip install --quiet "torch==$(TORCH).*" "torchvision==0.$$(($(word 2,$(subst ., ,$(TORCH))) + 15)).*"
endif
	@echo "$(TORCH)" > .venv/torch-release
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	@touch $@
