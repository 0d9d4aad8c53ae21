# Each target installs what it needs into .venv, at the versions in uv.lock.
PYTHON ?= python3
# More extras for the tests, as in `make test EXTRAS="multinest cuda"`.
EXTRAS ?=

BIN := .venv/bin
SYNC := UV_PROJECT_ENVIRONMENT=.venv $(BIN)/uv sync --frozen --inexact --python $(BIN)/python
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: demo test lint lock develop

demo: $(BIN)/uv
	$(SYNC) --no-dev
	rm -rf build/demo
	$(BIN)/linenest demo -o build/demo

test: develop
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: develop
	$(BIN)/uv lock --check --python $(BIN)/python
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

lock: $(BIN)/uv
	$(BIN)/uv lock --python $(BIN)/python

develop: $(BIN)/uv
	$(SYNC) $(addprefix --extra ,mpich $(EXTRAS))

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet "uv==0.14.0"
