PYTHON ?= python3
VENV ?= .venv
SLOW_VENV ?= .venv-slow
CARD_VENV ?= .venv-card
BIN := $(VENV)/bin

# A CUDA 12 driver cannot run CUDA 13, which cannot compile below compute capability 7.5. With no driver, either does.
OLD_DRIVER = $(shell nvidia-smi 2>/dev/null | grep -E 'CUDA( UMD)? Version: *12\.')
OLD_GPU = $(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | grep -E '^([1-6]\.|7\.[0-4])')
CUDA ?= $(if $(OLD_DRIVER)$(OLD_GPU),cuda12,cuda13)

.PHONY: demo test test-slow install-slow lint card release schema
.NOTPARALLEL:

# Save a baseline of a copy of an example, edit one line, and watch the gate fail: with timings if there is a GPU.
demo: $(VENV)/installed-$(CUDA),code
	$(BIN)/python examples/demo.py

test: $(VENV)/installed-dev
	$(BIN)/pytest -n auto --maxprocesses=4 --dist=worksteal -m "not slow" $(ARGS)

# The longer tests, and those that need PyTorch and Triton. They need no GPU either.
test-slow: install-slow
	$(SLOW_VENV)/bin/pytest -n 2 --dist=worksteal -m slow $(ARGS)

install-slow:
	$(MAKE) VENV=$(SLOW_VENV) $(SLOW_VENV)/installed-dev
	$(SLOW_VENV)/bin/python -m pip install --quiet --disable-pip-version-check torch==2.13.0 triton==3.6.0 liger-kernel==0.8.7

lint: $(VENV)/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# What only a real GPU can settle, in eight minutes. Fails if there is none. The frameworks are gigabytes and would
# slow down `make test`, so they have their own environment. pip 23.2 cannot resolve PyTorch's extras of cuda-toolkit.
card:
	$(MAKE) VENV=$(CARD_VENV) $(CARD_VENV)/bin/python
	$(CARD_VENV)/bin/python -m pip install --quiet --upgrade pip
	$(MAKE) VENV=$(CARD_VENV) $(CARD_VENV)/installed-card
	$(CARD_VENV)/bin/python benchmarks/on_card.py $(ARGS)

# Build the packages, and try each outside the checkout.
release:
	PYTHON=$(PYTHON) tests/release.sh

# After a change to the stored records.
schema: $(VENV)/installed-dev
	$(BIN)/python -c 'import json; from pytest_gpuperf.store.format import schema; print(json.dumps(schema(), indent=1))' \
		> docs/baseline.schema.json

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "Python 3.11+ is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV) || { rm -f $@; exit 1; }

# The stem is the extras. CuPy's wheels for CUDA 12 and 13 overwrite each other, so they never share an environment.
$(VENV)/installed-%: pyproject.toml | $(BIN)/python
	@other=cupy-$(if $(filter cuda12%,$*),cuda13,cuda12)x; \
	if $(BIN)/python -m pip show --quiet $$other 2>/dev/null; then \
		echo "$(VENV) has $$other, which conflicts with the $* extra. Use another: make VENV=.venv-$* $(MAKECMDGOALS)"; \
		exit 1; \
	fi
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@
