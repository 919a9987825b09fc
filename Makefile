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
endif

# Once `make cuda` has built them, each framework runs in its own environment.
CUDA := .venv-cuda
cuda_python = $(if $(wildcard $(CUDA)/$(1).stamp),$(CURDIR)/$(CUDA)/$(1)/bin/python)
export SAMEFIT_PYTHON_JAX ?= $(call cuda_python,jax)
export SAMEFIT_PYTHON_KERAS_JAX ?= $(call cuda_python,jax)
export SAMEFIT_PYTHON_KERAS ?= $(call cuda_python,keras)
export SAMEFIT_PYTHON_TORCH ?= $(call cuda_python,torch)
export SAMEFIT_PYTHON_KERAS_TORCH ?= $(call cuda_python,torch)

.PHONY: run test test-slow lint bench calibrate diagnose asv cuda gpu summary history-pull history-push site

run: $(FRAMEWORKS)
	$(RUN) samefit run $(ARGS)

test: lint
	.ci/install-browser
	$(RUN) pytest -n 2 --dist loadfile --no-loadscope-reorder -p no:benchmark -m "not gpu and not slow" -rsfE $(ARGS)

test-slow: $(DEV) $(RAY)
	$(RUN) pytest -p no:benchmark -m slow -rsfE $(ARGS)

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

diagnose: $(DEV)
	for framework in torch jax keras; do $(RUN) tests.ports $$framework $(ARGS) || missed=1; done; exit $${missed:-0}

# In an existing environment, asv saves nothing unless it is told the commit.
asv: $(DEV)
	test -f ~/.asv-machine.json || $(RUN) asv machine --yes
	$(RUN) asv run --python=same --set-commit-hash $$(git rev-parse HEAD) --show-stderr $(ARGS)
	$(RUN) asv publish

cuda: $(CUDA)/jax.stamp $(CUDA)/keras.stamp $(CUDA)/torch.stamp

# The run goes ahead after a failed test, so that a wrong answer is recorded.
gpu: export SAMEFIT_REQUIRE_GPU = 1
gpu: $(DEV)
	$(RUN) samefit doctor
	$(RUN) pytest -m gpu -p no:benchmark -rsfE tests/test_on_gpu.py; tests=$$?; \
	$(RUN) samefit run --device cpu,gpu $(ARGS) && exit $$tests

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

.venv/dev.stamp .venv/peers.stamp .venv/ray.stamp: .venv/%.stamp: .venv/frameworks.stamp
	$(BIN)/python $(INSTALL) -e ".[$*]"
	touch $@

# One environment for each, as their CUDA wheels overwrite one another's files.
$(CUDA)/%.stamp: pyproject.toml constraints.txt
	rm -f $@
	$(PYTHON) -m venv $(CUDA)/$*
	$(CUDA)/$*/bin/python $(INSTALL) -e ".[$*-cuda]" keras
	touch $@
