PYTHON ?= python3
BIN := .venv/bin
INSTALL := -m pip install --quiet -c constraints.txt

# With BARE=1 nothing is installed: $(PYTHON) runs samefit from this tree, with what it has.
ifdef BARE
export PYTHONPATH := $(CURDIR)/src:$(CURDIR)/impls:$(CURDIR)/data$(if $(PYTHONPATH),:$(PYTHONPATH))
RUN := $(PYTHON) -m
else
RUN := $(BIN)/python -m
FRAMEWORKS := .venv/frameworks.stamp
DEV := .venv/dev.stamp
PEERS := .venv/peers.stamp
RAY := .venv/ray.stamp
PRETRAINED := .venv/pretrained.stamp
XLA_GPU := .venv/xla-gpu.stamp
endif

# Once `make cuda` has built them, each framework runs in its own environment.
CUDA := .venv-cuda
cuda_python = $(if $(wildcard $(CUDA)/$(1).stamp),$(CURDIR)/$(CUDA)/$(1)/bin/python)
export SAMEFIT_PYTHON_JAX ?= $(call cuda_python,jax)
export SAMEFIT_PYTHON_KERAS_JAX ?= $(call cuda_python,jax)
export SAMEFIT_PYTHON_KERAS ?= $(call cuda_python,keras)
export SAMEFIT_PYTHON_TORCH ?= $(call cuda_python,torch)
export SAMEFIT_PYTHON_KERAS_TORCH ?= $(call cuda_python,torch)

# A copy of a typical GPU image, for rehearsing the campaign and for PyTorch on a stub CUDA library.
IMAGE := .venv-image
IMAGE_PYTHON ?= python3.12
PARTS := main sgd-speed mle-speed jax torch keras keras-jax keras-torch
PYTEST := pytest -p no:benchmark -rsfE
BY_FILE := -n 2 --dist loadfile --no-loadscope-reorder
SUITE := not (gpu or slow or gpu_compile or stub_cuda or needs_r)

.PHONY: run test test-variants test-slow test-r test-gpu-compile test-stub-cuda test-lowest lint bench calibrate calibrate-gate diagnose shortcuts workloads pretrained asv
.PHONY: cuda gpu campaign $(PARTS:%=campaign-%) rehearse summary history-pull history-push site

run: $(FRAMEWORKS)
	$(RUN) samefit run $(ARGS)

test: lint
	.ci/install-browser
	$(RUN) $(PYTEST) $(BY_FILE) -m "$(SUITE) and not variants" $(ARGS)

test-variants: $(DEV)
	$(RUN) $(PYTEST) $(BY_FILE) -m "$(SUITE) and variants" $(ARGS)

test-slow: $(DEV) $(RAY)
	$(RUN) $(PYTEST) -m slow $(ARGS)

test-r: $(DEV)
	.ci/install-r
	$(RUN) $(PYTEST) -m needs_r -s $(ARGS)

test-gpu-compile: $(DEV) $(XLA_GPU)
	$(RUN) $(PYTEST) -n 2 -m gpu_compile $(ARGS)

test-stub-cuda: $(IMAGE)/installed.stamp
	PYTHONPATH=src:impls:data $(IMAGE)/bin/python -m $(PYTEST) -m stub_cuda tests/test_stub_cuda.py $(ARGS)

test-lowest: .venv-lowest/installed.stamp
	.ci/install-browser
	.venv-lowest/bin/python -m $(PYTEST) $(BY_FILE) -m "$(SUITE)" $(ARGS)

lint: $(DEV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	.ci/lint-workflows

bench: $(PEERS)
	$(RUN) benchmarks.peers $(ARGS)

calibrate: $(DEV)
	$(RUN) benchmarks.calibration $(ARGS)

calibrate-gate: $(DEV)
	$(RUN) benchmarks.calibration.gate $(ARGS)

diagnose: $(DEV)
	for framework in torch jax keras; do $(RUN) tests.ports $$framework $(ARGS) || missed=1; done; exit $${missed:-0}

shortcuts: $(DEV)
	$(RUN) tests.random_recipes $(ARGS)

workloads: $(DEV)
	$(RUN) tests.random_workloads $(ARGS)

pretrained: $(PRETRAINED)
	$(RUN) benchmarks.pretrained $(ARGS)

# In an existing environment, asv saves nothing unless it is told the commit.
asv: $(DEV)
	test -f ~/.asv-machine.json || $(RUN) asv machine --yes
	$(RUN) asv run --python=same --set-commit-hash $$(git rev-parse HEAD) --show-stderr $(ARGS)
	$(RUN) asv publish

# A framework that has no build for this GPU says so, and does not hold up the others.
cuda:
	$(MAKE) --keep-going $(CUDA)/jax.stamp $(CUDA)/keras.stamp $(CUDA)/torch.stamp

# The run goes ahead after a failed test, so that a wrong answer is recorded.
gpu: export SAMEFIT_REQUIRE_GPU = 1
gpu: $(DEV)
	$(RUN) samefit doctor
	$(RUN) $(PYTEST) -m gpu tests/test_on_gpu.py; tests=$$?; \
	$(RUN) samefit run --device cpu,gpu $(ARGS) && exit $$tests

# Each part goes ahead whatever became of the one before it.
campaign:
	$(MAKE) --keep-going $(PARTS:%=campaign-%)

$(PARTS:%=campaign-%): campaign-%: $(DEV)
	$(RUN) benchmarks.campaign $* $(ARGS)

rehearse: $(IMAGE)/installed.stamp
	$(MAKE) campaign BARE=1 PYTHON=$(IMAGE)/bin/python ARGS="--device cpu $(ARGS)"

summary: $(FRAMEWORKS)
	@$(RUN) samefit report --markdown

history-pull history-push: history-%:
	.ci/history $*

site:
	mkdir -p reports/site
	cp reports/report.html reports/site/index.html
	if test -d reports/asv/html; then cp -RT reports/asv/html reports/site/asv; fi

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/frameworks.stamp: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing samefit and its frameworks into .venv" >&2
	$(BIN)/python $(INSTALL) -e ".[all]"
	$(BIN)/python -m compileall -q src impls data
	touch $@

.venv/dev.stamp .venv/peers.stamp .venv/pretrained.stamp .venv/ray.stamp: .venv/%.stamp: .venv/frameworks.stamp
	$(BIN)/python $(INSTALL) -e ".[$*]"
	touch $@

# Apart from the rest, so that only the test that compiles for an H100 finds this plugin.
.venv/xla-gpu.stamp: .venv/frameworks.stamp
	rm -rf .venv/xla-gpu
	jax=$$(sed -n 's/^jax==//p' constraints.txt); $(BIN)/python $(INSTALL) --no-deps --target .venv/xla-gpu \
	  jax-cuda13-pjrt==$$jax jax-cuda13-plugin==$$jax nvidia-cuda-nvcc nvidia-nvvm
	touch $@

.venv-lowest/installed.stamp: pyproject.toml
	$(PYTHON) -m venv --clear .venv-lowest
	.ci/lowest-versions > .venv-lowest/constraints.txt
	.venv-lowest/bin/python -m pip install --quiet -c .venv-lowest/constraints.txt -e ".[all,dev,ray]"
	touch $@

$(IMAGE)/installed.stamp: benchmarks/gpu-image.txt
	$(IMAGE_PYTHON) -m venv --clear $(IMAGE)
	$(IMAGE)/bin/python -m pip install --quiet -r $<
	touch $@

# One environment for each, as their CUDA wheels overwrite one another's files.
$(CUDA)/%.stamp: pyproject.toml constraints.txt | $(FRAMEWORKS)
	rm -f $@
	build=$$($(RUN) samefit.engine.cuda_builds $*) && $(PYTHON) -m venv --clear $(CUDA)/$* && \
	  $(CUDA)/$*/bin/python $(INSTALL) -e ".[$*]" "$$build" keras
	touch $@
