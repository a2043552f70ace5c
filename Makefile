PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: install demo test test-lowest lint

install: $(INSTALLED)

demo: $(INSTALLED)
	$(BIN)/lensnet demo -o demo

test: $(INSTALLED)
	$(BIN)/python -m pytest

# The tests again, with every dependency at the lower bound that pyproject.toml gives it.
test-lowest:
	$(PYTHON) -m venv --clear .venv-lowest
	grep -oE '[A-Za-z_-]+>=[0-9.]+' pyproject.toml | sed 's/>=/==/' >.venv-lowest/constraints.txt
	.venv-lowest/bin/python -m pip install --quiet --constraint .venv-lowest/constraints.txt --editable '.[dev]'
	.venv-lowest/bin/python -m pytest

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 14) and "lensnet needs Python 3.14 or newer: make PYTHON=python3.14")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
