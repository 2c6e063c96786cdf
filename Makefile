# Each target sets up what it needs in $(VENV). To try another TensorFlow:
#   make test VENV=.venv-2.20 TENSORFLOW='tensorflow==2.20.*'
# The first Python that is new enough. A version manager may offer names that do not run.
PYTHON ?= $(shell for each in python3.11 python3.12 python3.13 python3; do \
	$$each -c 'import tomllib' 2>/dev/null && break; done; echo $$each)
VENV ?= .venv
TENSORFLOW ?= tensorflow
BIN := $(VENV)/bin

.PHONY: demo test test-slow lint benchmarks setup

demo: setup
	$(BIN)/tfgraft optimize fixtures/models/tiny_cnn build/tiny_cnn --force

test: setup
	$(BIN)/pytest $(or $(ARGS),--numprocesses 2 --dist loadfile)

test-slow: setup
	$(BIN)/pytest -m slow $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# OpenVINO's one other dependency is its telemetry.
benchmarks: setup .venv-export/installed
	$(BIN)/pip install --quiet --editable '.[benchmarks]'
	$(BIN)/pip install --quiet --no-deps openvino
	$(BIN)/python -m benchmarks $(ARGS)

# Transformers exports to TensorFlow only in these older versions.
.venv-export/installed:
	$(PYTHON) -m venv .venv-export
	.venv-export/bin/pip install --quiet tensorflow==2.19.1 tf-keras==2.19.0 transformers==4.49.0 pillow
	touch $@

setup: $(VENV)/installed

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[test,lint]' '$(TENSORFLOW)'
	touch $@
