PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint bench constraints

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode \
		--constraint constraints.txt --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/onceward demo

# The tests start hundreds of processes, which must not each compile the same modules.
test: install
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses 4 --dist worksteal

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python -m benchmarks

constraints: install
	$(BIN)/uv pip compile --quiet --universal --python-version 3.15 --all-extras --upgrade \
		--no-header --no-annotate --output-file constraints.txt pyproject.toml
