PYTHON ?= $(shell command -v python3.11 || command -v python3)
BIN := .venv/bin
INSTALLED := .venv/.installed
STUBS := .venv/.stubs
PEERS := .venv/.peers
# One more than two cores, since many tests wait for timeouts and elections.
WORKERS ?= 3
# Each worker takes whole files, in the order that tests/conftest.py gives them.
PYTEST := $(BIN)/pytest -q -n $(WORKERS) --dist loadfile --no-loadscope-reorder

# Tests start many interpreters, and without bytecode each would compile the source anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test test-quick test-long lint bench

install: $(STUBS)
	@$(BIN)/python common/compile_kernels.py

demo: install
	$(BIN)/kalends demo

test: install
	$(PYTEST)

test-quick: install
	$(PYTEST) --quick --durations=5 --durations-min=2

test-long: install
	$(BIN)/pytest -q -m long
	$(BIN)/python -m tests.sql.derived_model --seeds 200
	$(BIN)/python -m tests.sql.derived_model.narrowing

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
