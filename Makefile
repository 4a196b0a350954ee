PYTHON ?= python3
VENV := .venv
DEMO_VENV := .venv-demo
TRITON_VENV := .venv-triton
BIN := $(VENV)/bin
GENERATED := clients/python/rollcast_client/v1

.PHONY: demo test lint proto proto-check benchmark soak image-check constraints

# Its own environment, so that trying Rollcast does not wait for torch.
demo: $(DEMO_VENV)/installed
	$(DEMO_VENV)/bin/rollcast demo

test: $(VENV)/installed
	$(BIN)/pytest -n 4 --dist loadfile -ra $(ARGS)

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --python-version 3.10 -p rollcast_client
	$(BIN)/lint-imports

proto: $(VENV)/installed
	$(BIN)/python proto/generate.py $(GENERATED)

proto-check: $(VENV)/installed
	fresh=$$(mktemp -d) && trap 'rm -r "$$fresh"' EXIT && \
	$(BIN)/python proto/generate.py "$$fresh" && \
	diff -r -x __init__.py -x __pycache__ "$$fresh" $(GENERATED)

benchmark: $(VENV)/installed $(TRITON_VENV)/installed
	$(BIN)/python -m benchmarks.act $(TRITON_VENV)
	$(BIN)/python -m benchmarks.render
	$(BIN)/python -m benchmarks.recovery

soak: $(VENV)/installed
	$(BIN)/python -m tests.faults.soak 300

image-check:
	tests/deploy/check_image.sh

# Pins what is installed. Torch loses its build tag, so that any build of that version will do.
constraints:
	$(BIN)/pip freeze --exclude-editable | sed 's/+cpu$$//' > constraints.txt

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@

$(DEMO_VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(DEMO_VENV)
	$(DEMO_VENV)/bin/pip install --quiet -c constraints.txt -e .
	touch $@

# Its own environment, because it pins numpy below 2.
$(TRITON_VENV)/installed:
	$(PYTHON) -m venv $(TRITON_VENV)
	$(TRITON_VENV)/bin/pip install --quiet -c constraints.txt onnxruntime
	$(TRITON_VENV)/bin/pip install --quiet nvidia-pytriton
	touch $@
