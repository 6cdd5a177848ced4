PYTHON ?= python3
BIN := .venv/bin
DEVICE ?= cuda

.PHONY: demo test gpu

demo: .venv/.demo
	$(BIN)/python train.py --config configs/orl_pca_bp.yaml

test: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4

gpu: .venv/.dev
	$(BIN)/python -m benchmarks gpu --device $(DEVICE)

$(BIN)/python:
	$(PYTHON) -m venv .venv

# One stamp for each extra, renewed when the dependencies change.
.venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
