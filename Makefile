PYTHON ?= python3
VENV := .venv
DEMO_VENV := .venv-demo
TRITON_VENV := .venv-triton
TRITONCLIENT_VENV := .venv-tritonclient
OLDEST_VENV := .venv-lower-bounds
LANDER ?= $(ROLLCAST_TEST_CHECKPOINTS)/sb3/dqn/LunarLander-v2_1/LunarLander-v2.zip
BREAKOUT ?= $(ROLLCAST_TEST_CHECKPOINTS)/published/atari/ikostrikov-a2c-breakout
BASELINE ?= 18ada30
BASELINE_VENV := .venv-baseline-$(BASELINE)
BIN := $(VENV)/bin
TRAINER_VENVS := .venv-trainers
TRAINERS ?= $(basename $(notdir $(wildcard tests/trainers/*.txt)))
PRINT_PACKAGES := import site; print(site.getsitepackages()[0])
GENERATED := clients/python/rollcast_client/v1 service/rollcast/api/open_inference/v2
OLDEST_INSTALL := $(OLDEST_VENV)/bin/pip install --quiet --no-compile -c $(OLDEST_VENV)/constraints.txt
OLDEST_TESTS := tests/envs tests/policy tests/rendering tests/rollout tests/video \
	tests/api/test_act_grpc.py tests/api/test_open_inference.py \
	tests/cli/test_commands.py tests/cli/test_options.py \
	$(patsubst %,tests/exporters/test_%.py,containers flax hub_files live_models onnx_sources sb3 torchscript)

.PHONY: demo test lint proto proto-check benchmark soak trainers image-check lower-bounds \
	lower-bounds-install lower-bounds-quick tritonclient constraints

# Its own environment, so that trying Rollcast does not wait for torch.
# For other ports: make demo ROLLCAST_HTTP_PORT=8080 ROLLCAST_GRPC_PORT=50052
demo: $(DEMO_VENV)/installed
	$(DEMO_VENV)/bin/rollcast demo

# In file order, or the soak and other slow files of few tests would start last.
test: $(VENV)/installed
	$(BIN)/pytest -n 4 --dist loadfile --no-loadscope-reorder -ra $(ARGS)

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --python-version 3.10 -p rollcast_client
	$(BIN)/lint-imports

proto: $(VENV)/installed
	$(BIN)/python proto/generate.py .

proto-check: $(VENV)/installed
	fresh=$$(mktemp -d) && trap 'rm -r "$$fresh"' EXIT && \
	$(BIN)/python proto/generate.py "$$fresh" && \
	for each in $(GENERATED); do \
		diff -r -x __init__.py -x __pycache__ "$$fresh/$$each" $$each || exit; \
	done

benchmark: $(VENV)/installed $(TRITON_VENV)/installed $(BASELINE_VENV)/installed
	$(BIN)/python -m benchmarks.act $(TRITON_VENV) --baseline $(BASELINE_VENV)/bin/rollcast
	$(BIN)/python -m benchmarks.live
	$(BIN)/python -m benchmarks.render
	$(BIN)/python -m benchmarks.saliency $(BREAKOUT)
	$(BIN)/python -m benchmarks.recovery
	$(BIN)/python -m benchmarks.jobs $(LANDER)

soak: $(VENV)/installed
	$(BIN)/python -m tests.faults.soak 1000

# Records into RECORDED if that is given, or else into a temporary folder.
trainers: $(TRAINERS:%=$(TRAINER_VENVS)/%/installed)
	fresh=$$(mktemp -d) && trap 'rm -r "$$fresh"' EXIT && folder=$(or $(RECORDED),$$fresh) && \
	for each in $(TRAINERS); do \
		rm -rf "$$folder/$$each" && \
		$(TRAINER_VENVS)/$$each/bin/python -m tests.trainers.record_$${each%%-*} "$$folder/$$each" \
		|| exit; \
	done && \
	ROLLCAST_TEST_RECORDED="$$folder" $(BIN)/pytest tests/trainers/test_recorded.py $(ARGS)

image-check:
	tests/deploy/check_image.sh

tritonclient: $(TRITONCLIENT_VENV)/installed

lower-bounds-install: $(OLDEST_VENV)/installed

# The part of lower-bounds that CI runs, which needs no simulator.
lower-bounds-quick: $(OLDEST_VENV)/installed
	$(OLDEST_VENV)/bin/pytest -ra tests/deploy/check_lower_bounds.py -k 'not other_extras'

# ARGS may name more tests.
lower-bounds: $(OLDEST_VENV)/simulators
	$(OLDEST_VENV)/bin/pytest -ra tests/deploy/check_lower_bounds.py $(OLDEST_TESTS) $(ARGS)

# Pins what is installed. Torch loses its build tag, so that any build of that version will do.
constraints:
	$(BIN)/pip freeze --exclude-editable | sed 's/+cpu$$//' > constraints.txt

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@

$(DEMO_VENV)/installed: pyproject.toml constraints.txt
	@echo "Installing Rollcast into $(DEMO_VENV). Later starts skip this step."
	$(PYTHON) -m venv $(DEMO_VENV)
	$(DEMO_VENV)/bin/pip install -c constraints.txt -e .
	touch $@

# The oldest releases have wheels for the oldest Python, so PYTHON must be 3.11.
$(OLDEST_VENV)/installed: pyproject.toml
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/python tests/deploy/lower_bounds.py > $(@D)/constraints.txt
	$(OLDEST_INSTALL) -e '.[export]' httpx hypothesis psutil pytest pytest-timeout
	touch $@

# Box2D stands in for the box2d extra, which an old Gymnasium would compile.
$(OLDEST_VENV)/simulators: $(OLDEST_VENV)/installed
	$(OLDEST_INSTALL) -e '.[export,dm-control,gym,minigrid,mujoco,retro]' Box2D joblib scipy
	touch $@

# Its own environment, because it pins numpy below 2.
$(TRITON_VENV)/installed:
	$(PYTHON) -m venv $(TRITON_VENV)
	$(TRITON_VENV)/bin/pip install --quiet -c constraints.txt onnxruntime
	$(TRITON_VENV)/bin/pip install --quiet nvidia-pytriton
	touch $@

# Its own environment, because it has bounds of its own on grpcio, protobuf and others.
$(TRITONCLIENT_VENV)/installed: tests/api/tritonclient.txt
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --no-compile -r $<
	touch $@

# An earlier revision of Rollcast, which borrows the project's packages.
$(BASELINE_VENV)/installed: | $(VENV)/installed
	$(PYTHON) -m venv --clear $(@D)
	$(BIN)/python -c '$(PRINT_PACKAGES)' > "$$($(@D)/bin/python -c '$(PRINT_PACKAGES)')/project.pth"
	git archive $(BASELINE) --prefix source/ | tar -x -C $(@D)
	$(@D)/bin/pip install --quiet $(@D)/source
	touch $@

# One for each trainer, because their requirements conflict. Each borrows torch from the project's.
$(TRAINER_VENVS)/%/installed: tests/trainers/%.txt | $(VENV)/installed
	$(PYTHON) -m venv --clear $(@D)
	$(BIN)/python -c '$(PRINT_PACKAGES)' > "$$($(@D)/bin/python -c '$(PRINT_PACKAGES)')/project.pth"
	$(@D)/bin/pip install --quiet --no-deps -r $<
	# Sample Factory installs its own tests, under the same name as ours.
	rm -rf "$$($(@D)/bin/python -c '$(PRINT_PACKAGES)')/tests"
	touch $@
