# Every target makes the virtual environment it needs.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# "cuda12" or "cuda13", as the NVIDIA driver needs; empty where there is none.
CUDA := $(shell $(PYTHON) cuseq/_device/driver.py)
# Each test process gets one core, so its libraries must not spread over all of them.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n auto --maxprocesses 8
WITHOUT_TORCH := batch batching bert crf demo exchange/test_lists.py exchange/test_pickles.py layout paddle_gru ragged \
  rows segment trust/test_rules.py

.PHONY: demo test test-slow test-asan test-oldest test-gpu sanitize-gpu bench docs lint

demo: $(VENV)/.demo
	@$(BIN)/python -m cuseq.demo $(ARGS)

test: $(VENV)/.dev
	$(PYTEST) $(ARGS)

test-slow: $(VENV)/.dev
	$(PYTEST) -m slow $(ARGS)

test-asan: $(VENV)/.dev
	LD_PRELOAD="$$(g++ -print-file-name=libasan.so) $$(g++ -print-file-name=libstdc++.so)" ASAN_OPTIONS=detect_leaks=0 \
	$(PYTEST) -m "emulated and not slow" -k "not planted and not compile" --thread-orders 7 $(ARGS)

# The oldest Python and NumPy that setup.cfg claims, on the tests that need no PyTorch.
test-oldest:
	PYENV_VERSION=3.10 python3.10 -m venv .venv-oldest
	.venv-oldest/bin/python -m pip install --quiet --editable ".[bert,demo,nvrtc]" "numpy==2.0.0" \
	  awkward hmmlearn hypothesis ml_dtypes pyarrow pytest scipy
	.venv-oldest/bin/python -m pytest -m "not slow and not emulated and not cuda" $(WITHOUT_TORCH:%=tests/%) $(ARGS)

test-gpu: $(VENV)/.dev
	$(BIN)/python -m pytest --require-gpu -m cuda $(ARGS)

sanitize-gpu: $(VENV)/.dev
	for tool in memcheck racecheck; do \
	  compute-sanitizer --tool $$tool --error-exitcode 1 \
	    $(BIN)/python -m pytest --require-gpu --no-pool -m "cuda and not slow" $(ARGS) || exit 1; \
	done

bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks $(ARGS)

docs: $(VENV)/.dev
	$(BIN)/python docs/make_api.py > docs/api.md

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[demo$(CUDA:%=,%)]"
	touch $@

$(VENV)/.dev: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[bert,demo,dev,torch,$(or $(CUDA),nvrtc)]"
	touch $@
