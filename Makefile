# The Python that .python-version names, if it is installed.
PYTHON ?= $(or $(shell command -v python$$(cat .python-version)),python3)
BIN := .venv/bin
DEVICE ?= cuda

.PHONY: demo test lint docs gpu

demo: .venv/.demo
	$(BIN)/python train.py --config configs/orl_pca_bp.yaml

test: lint
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Every warning, such as that of a broken link, is an error.
docs: .venv/.docs
	$(BIN)/python -m sphinx --quiet --fail-on-warning --fresh-env docs build/docs
	@echo "Open build/docs/index.html"

gpu: .venv/.dev
	$(BIN)/python -m benchmarks gpu --device $(DEVICE)

$(BIN)/python:
	$(PYTHON) -m venv .venv

# One stamp for each extra, renewed when the dependencies change.
.venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
