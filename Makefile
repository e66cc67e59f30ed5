PYTHON ?= $(shell command -v python3.11 || command -v python3)
BIN := .venv/bin
INSTALLED := .venv/.installed
STUBS := .venv/.stubs
PEERS := .venv/.peers

# Tests start hundreds of nodes, and without bytecode each would compile the source anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test test-long lint bench

install: $(STUBS)

demo: install
	$(BIN)/kalends demo

test: install
	$(BIN)/pytest -q -n 2 --dist loadfile

test-long: install
	$(BIN)/pytest -q -m long

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install $(PEERS)
	$(BIN)/python -m benchmarks $(ARGS)

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[dev]'
	touch $@

$(PEERS): $(INSTALLED)
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[bench]'
	touch $@

$(STUBS): $(INSTALLED) $(wildcard proto/kalends/v1/*.proto)
	$(BIN)/python proto/generate.py
	$(BIN)/python -m compileall -q client common confignode datanode frontend cli
	touch $@
