PYTHON ?= python3
CONFIG ?= config/config.yaml
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: run install papers test test-install test-cluster lint format bench reference lock

run: $(INSTALLED)
	@$(BIN)/attriflow run $(CONFIG) $(ARGS)

install: $(INSTALLED)

# One paper's failure must not cost the others their turn.
papers: $(INSTALLED)
	@status=0; for study in config/paper/*.yaml; do $(BIN)/attriflow run $$study $(ARGS) || status=1; done; exit $$status

test: $(INSTALLED)
	$(BIN)/pytest -n 2 --dist loadfile $(ARGS)

test-install: $(INSTALLED)
	$(BIN)/pytest -m packaging tests/workflow/test_install.py

test-cluster: $(INSTALLED)
	tests/cluster/with-slurm.sh $(BIN)/pytest -m cluster tests/cluster

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/snakefmt --check Snakefile workflow
	$(BIN)/snakemake --lint

format: $(INSTALLED)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
	$(BIN)/snakefmt Snakefile workflow

bench: $(INSTALLED)
	$(BIN)/pip install --quiet --no-deps -r benchmarks/requirements.txt
	$(BIN)/python -m benchmarks $(ARGS)

# Regenerates config/README.md and the JSON schema from the config model.
reference: $(INSTALLED)
	$(BIN)/python -m attriflow.study.reference

# Needs uv. Quantus asks for OpenCV's desktop build, whose libGL cluster nodes lack.
lock:
	uv pip compile --quiet --universal --python-version 3.11 --extra dev --no-header --no-annotate $(ARGS) pyproject.toml \
		| sed 's/^opencv-python==/opencv-python-headless==/' > envs/requirements.lock

$(INSTALLED): envs/requirements.lock pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "attriflow needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	@echo "Installing the locked packages into .venv; this takes a few minutes, once."
	$(BIN)/pip install --quiet --no-deps -r envs/requirements.lock
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	@touch $@
