PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
COMPILED := .venv/.compiled

.PHONY: install run test lint clean

install: $(INSTALLED) $(COMPILED)

# Numba's cache detects edits only to the file that defines a kernel, not to the files of its callees and constants.
$(COMPILED): $(shell grep -rl --include='*.py' '^@jit' graphstore model) $(wildcard graphstore/language/*.py) graphstore/edge_types.py model/support/places.py | $(INSTALLED)
	find graphstore model -name '*.nb[ic]' -delete
	touch $@

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "abduce needs Python 3.11 or later: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[dev]'
	touch $@

run: install
	$(BIN)/abduce serve

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile -rfEs

# mypy's type inference can depend on the hash seed.
lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PYTHONHASHSEED=0 $(BIN)/mypy
	$(BIN)/lint-imports

clean:
	rm -rf .venv
