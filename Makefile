PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint

# The plain install, with no torch. IMAGE=photo.jpg tries an image of your own.
demo: .venv/plain
	$(BIN)/skyspeck demo $(if $(IMAGE),"$$IMAGE") -o demo --overwrite

test: lint
	$(BIN)/pytest

lint: .venv/full
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/plain: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/full: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv
