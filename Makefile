PYTHON ?= python3
BIN := .venv/bin
DIST ?= dist

.PHONY: demo studio qgis test lint lint-js docs reference pictures

# The plain install, with no torch. IMAGE=photo.jpg tries an image of your own.
demo: .venv/plain
	$(BIN)/skyspeck demo $(if $(IMAGE),"$$IMAGE") -o demo --overwrite

# The studio on the demo's town, with torch so that it can learn.
studio: .venv/studio
	test -f demo/synthetic-town.tif || $(BIN)/skyspeck demo -o demo --overwrite
	$(BIN)/skyspeck studio demo/synthetic-town.tif -o demo/project

# The QGIS plug-in, for Plugins > Manage and Install Plugins > Install from ZIP.
qgis:
	mkdir -p "$(DIST)/skyspeck_qgis"
	cp LICENSE plugins/qgis/skyspeck_qgis/*.* "$(DIST)/skyspeck_qgis"
	$(PYTHON) -m zipfile --create "$(DIST)/skyspeck_qgis.zip" "$(DIST)/skyspeck_qgis"
	rm -r "$(DIST)/skyspeck_qgis"

test: lint
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile

lint: .venv/full lint-js
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The manual as a site, in build/site.
docs: .venv/full
	$(BIN)/zensical build --clean --strict

reference: .venv/full
	$(BIN)/python tools/docs/reference.py

pictures: .venv/full
	PYTHONPATH=tests $(BIN)/python tools/docs/pictures.py

# Only these linters need Node. Without it they are skipped, unless CI is set.
ifeq ($(CI)$(shell command -v npm),)
lint-js:
	@echo "Skipped the JavaScript linters, because npm is not on PATH."
else
lint-js: node_modules/.package-lock.json
	npm run --silent lint
endif

node_modules/.package-lock.json: package-lock.json
	npm ci --ignore-scripts

.venv/plain: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/studio: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[studio,train]"
	touch $@

.venv/full: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv
