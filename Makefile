PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo serve test test-real lint docs lock bench

install: .venv/installed

.venv/installed: pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("ctxflow needs Python 3.11 or newer; name one, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps -r requirements.lock
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps --no-build-isolation -e .
	@touch $@

demo: install
	$(BIN)/ctxflow run flows/excel2admin.yaml --inputs flows/excel2admin/inputs.json

serve: install
	$(BIN)/ctxflow serve flows/support.yaml flows/announcement.yaml --open $(ARGS)

test: install
	$(BIN)/pytest -q -n auto --maxprocesses 8 --dist worksteal
	@echo "The deselected tests need a downloaded model, llama-server, PostgreSQL, Temporal or Chromium: make test-real"

test-real: install
	$(BIN)/pytest -q -m real

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/python tests/support/reference.py

lock:
	uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--all-extras --group dev pyproject.toml -o requirements.lock

# The peers go in an environment of their own.
.venv-bench/installed: pyproject.toml benchmarks/peers/requirements.txt
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/python -m pip install --quiet --disable-pip-version-check -e . -r benchmarks/peers/requirements.txt
	@touch $@

bench: .venv-bench/installed
	.venv-bench/bin/python benchmarks/peers/compare.py
