PYTHON ?= python3
VENV ?= .venv
PEERS ?= .venv-peers
OPTIMUM ?= .venv-optimum
MODELS ?= .cache/models
PRETRAINED := $(MODELS)/pretrained
TOOLS ?= $(CURDIR)/.cache/tools
EXPORTERS := benchmarks/export_models.py $(wildcard benchmarks/models/*.py)
BIN := $(VENV)/bin
PYTEST = PATH="$$PATH:$(TOOLS)/bin" $(BIN)/pytest -q -n auto --require-tools

# Where the tests and the benchmarks look for the exported models.
export AOE_MODELS := $(abspath $(MODELS))

.PHONY: demo test tools lint snapshots screenshots models refit acceptance benchmarks

demo: $(VENV)/installed
	$(BIN)/aoe demo

# The tests start many processes, which should not each compile the source.
test: tools
	$(BIN)/python -m compileall -q aoe/ aoe/*/
	$(PYTEST)

# PostgreSQL, Chromium and the rest, where they are missing.
tools: $(VENV)/installed
	tests/install_tools.sh $(BIN) $(TOOLS)

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Renews the pinned keys, schedules, times and programs.
snapshots: $(VENV)/installed
	PYTHONPATH=tests/helpers $(BIN)/python tests/snapshots/pins.py

screenshots: tools $(MODELS)/seeded/exported
	PATH="$$PATH:$(TOOLS)/bin" $(BIN)/python docs/screenshots.py

models: $(MODELS)/seeded/exported $(MODELS)/weightless/exported $(PRETRAINED)/exported

# Fits the chips' presets and their ranges to measurements, as any change to a simulated time requires.
refit: $(VENV)/installed $(MODELS)/seeded/exported $(MODELS)/weightless/exported
	$(BIN)/python benchmarks/accuracy.py --write
	$(BIN)/python benchmarks/matmul_910b3.py --write

acceptance: tools models $(PRETRAINED)/generators
	$(BIN)/pip install --quiet --editable '.[dev,tensorflow,zig]'
	tests/install_tools.sh $(BIN) $(TOOLS) acceptance
	AOE_PRETRAINED=$(PRETRAINED) $(PYTEST) --dist worksteal -m acceptance
	$(MAKE) benchmarks

# real_models.py comes last, since it fails if a noisy machine makes it miss a bound.
benchmarks: tools models $(PEERS)/installed $(MODELS)/real/exported $(MODELS)/open_sizes/exported \
		$(PRETRAINED)/generators
	$(BIN)/python benchmarks/cpu.py --peers-python $(PEERS)/bin/python
	$(BIN)/python benchmarks/cpu_methods.py
	[ $$(uname -m) != x86_64 ] || AOE_CPU_INSTRUCTIONS=avx2 $(BIN)/python benchmarks/cpu_methods.py
	$(BIN)/python benchmarks/streams.py --peers-python $(PEERS)/bin/python
	$(BIN)/python benchmarks/generation.py --peers-python $(PEERS)/bin/python
	PATH="$$PATH:$(TOOLS)/bin" $(BIN)/python benchmarks/service.py
	PATH="$$PATH:$(TOOLS)/bin" $(BIN)/python benchmarks/bank.py
	$(BIN)/python benchmarks/speed.py --peers-python $(PEERS)/bin/python
	$(BIN)/python benchmarks/sizes.py
	$(BIN)/python benchmarks/conformance.py
	$(BIN)/python benchmarks/accuracy.py
	$(BIN)/python benchmarks/operator_accuracy.py
	$(BIN)/python benchmarks/matmul_910b3.py
	$(BIN)/python benchmarks/matmul_910b4.py
	$(BIN)/python benchmarks/device_search.py
	$(BIN)/python benchmarks/host_costs.py
	$(BIN)/python benchmarks/deeper.py
	$(BIN)/python benchmarks/decoders.py
	$(BIN)/python benchmarks/gains.py
	$(BIN)/python benchmarks/int8.py
	$(BIN)/python benchmarks/real_models.py

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

$(PEERS)/installed: benchmarks/peers/requirements.txt
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install --quiet --requirement $<
	touch $@

$(MODELS)/%/exported: $(EXPORTERS) | $(PEERS)/installed
	$(PEERS)/bin/python $< $* $(@D)
	touch $@

# optimum-onnx pins an old transformers, so it has an environment of its own.
$(OPTIMUM)/installed:
	$(PYTHON) -m venv $(OPTIMUM)
	$(OPTIMUM)/bin/pip install --quiet torch==2.13.0 onnxscript pillow 'optimum-onnx[onnxruntime]==0.1.0'
	touch $@

$(MODELS)/real/exported: $(EXPORTERS) | $(OPTIMUM)/installed
	$(OPTIMUM)/bin/python $< real $(@D)
	touch $@

EXPORT = $(OPTIMUM)/bin/optimum-cli export onnx --task
EXPORT_DECODER = $(EXPORT) text-generation-with-past --model
$(PRETRAINED)/decoders: | $(OPTIMUM)/installed
	$(EXPORT_DECODER) HuggingFaceTB/SmolLM2-135M $(PRETRAINED)/smollm2
	$(EXPORT_DECODER) distilbert/distilgpt2 $(PRETRAINED)/distilgpt2
	touch $@

$(PRETRAINED)/generators: $(PRETRAINED)/decoders
	$(EXPORT) automatic-speech-recognition-with-past --model openai/whisper-tiny $(PRETRAINED)/whisper_tiny
	$(EXPORT) text2text-generation-with-past --model google/flan-t5-small $(PRETRAINED)/flan_t5_small
	$(OPTIMUM)/bin/python benchmarks/models/four_bits.py $(PRETRAINED)/smollm2 $(PRETRAINED)/smollm2_int4
	touch $@
