PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

# The editable install is a tree of links, which is what lets mypy and import-linter see the
# folders as one package. It must be renewed when a file is added or removed.
SOURCES := $(shell find src/corpusmill cli deployments flows tasks -type f ! -name '*.pyc' | sort | cksum | cut -d' ' -f1)
LINKED := $(VENV)/.linked-$(SOURCES)
EXTRAS := ctranslate2,demo,dev,langid,onmt,onnx,postgres,quantize,ray,s3
INSTALL := $(BIN)/pip install --quiet -c constraints.txt -C editable_mode=strict --editable

.PHONY: run test test-servers lint install docs constraints

run: $(LINKED)-demo
	$(BIN)/corpusmill demo

test: lint
	$(BIN)/pytest -n 2 --dist loadfile -m 'not servers'

# By default xdist starts the files with the fewest tests last, and here those are the slowest.
test-servers: install
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder -m servers

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p corpusmill
	$(BIN)/lint-imports

install: $(LINKED)

docs: install
	$(BIN)/python docs/reference.py

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "corpusmill needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(LINKED)-demo: pyproject.toml constraints.txt | $(BIN)/python
	@echo 'Installing corpusmill with what the demo needs.'
	@$(INSTALL) '.[demo]'
	@rm -f $(VENV)/.linked-*
	@touch $@

$(LINKED): pyproject.toml constraints.txt | $(BIN)/python
	@echo 'Installing corpusmill with all its extras. The first time takes a few minutes.'
	@$(INSTALL) '.[$(EXTRAS)]'
	@rm -f $(VENV)/.linked-*
	@touch $@ $@-demo

# Pins what is installed now. A local suffix such as +cpu would tie the file to one platform.
constraints:
	$(BIN)/pip list --format freeze --exclude corpusmill --exclude pip | sed 's/+.*//' > constraints.txt
