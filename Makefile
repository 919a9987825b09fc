PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet -c constraints.txt -e

.PHONY: run test lint bench asv

run: .venv/frameworks.stamp
	$(BIN)/samefit run $(ARGS)

test: lint
	.ci/install-browser
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder -p no:benchmark -rsfE $(ARGS)

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/peers.stamp
	$(BIN)/python -m benchmarks.peers $(ARGS)

# In an existing environment, asv saves nothing unless it is told the commit.
asv: .venv/dev.stamp
	test -f ~/.asv-machine.json || $(BIN)/asv machine --yes
	$(BIN)/asv run --python=same --set-commit-hash $$(git rev-parse HEAD) --show-stderr $(ARGS)
	$(BIN)/asv publish

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/frameworks.stamp: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing samefit and its frameworks into .venv"
	$(INSTALL) ".[all]"
	touch $@

.venv/dev.stamp .venv/peers.stamp: .venv/%.stamp: .venv/frameworks.stamp
	$(INSTALL) ".[$*]"
	touch $@
