# `make acceptance` needs the models and peer scripts in ../shared.

PYTHON ?= python3
VENV ?= .venv
PEERS ?= .venv-peers
PRETRAINED ?= .cache/pretrained
BIN := $(VENV)/bin

.PHONY: demo test lint acceptance benchmarks

demo: $(VENV)/installed
	$(BIN)/aoe demo

test: $(VENV)/installed
	$(BIN)/pytest -q -n auto

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

acceptance: $(VENV)/installed $(PRETRAINED)/exported
	AOE_PRETRAINED=$(PRETRAINED) $(BIN)/pytest -q -n auto -m acceptance
	$(MAKE) benchmarks

benchmarks: $(VENV)/installed $(PEERS)/installed
	$(BIN)/python benchmarks/speed.py --zigzag-python $(PEERS)/bin/python
	$(BIN)/python benchmarks/published.py
	$(BIN)/python benchmarks/deeper.py
	$(BIN)/python benchmarks/gains.py

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

$(PEERS)/installed:
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install --quiet 'zigzag-dse>=3.9,<3.10' six pillow torch==2.13.0 transformers onnxscript onnxruntime
	$(PEERS)/bin/pip install --quiet --no-deps timm
	touch $@

$(PRETRAINED)/exported: | $(PEERS)/installed
	$(PEERS)/bin/python ../shared/peers/export_models.py $(PRETRAINED) resnet50 bert_base
	touch $@
