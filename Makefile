# Every target makes the virtual environment it needs.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# "cuda12" or "cuda13", as the NVIDIA driver needs; empty where there is none.
CUDA := $(shell $(PYTHON) cuseq/_device/driver.py)
# PyPI's builds of later releases need CUDA 13.
TORCH := torch==$(if $(filter cuda12,$(CUDA)),2.10.0,2.13.0)
# The oldest release that setup.cfg accepts, and the newest that has passed.
TORCH_RELEASES ?= 2.10.0 2.16.0
# The machine that `gpu-bundle` is for.
GPU_PYTHON ?= 3.12
GPU_PROCESSOR ?= x86_64
# Each test process gets one core, so its libraries must not spread over all of them.
# Some tests run make, which must not inherit our variables.
PYTEST = MAKEFLAGS= OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n auto --maxprocesses 8 \
  --dist worksteal --one-emulated-case
ASAN := LD_PRELOAD="$$(g++ -print-file-name=libasan.so) $$(g++ -print-file-name=libstdc++.so)" \
  ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1
WIDTHS := 16 32 64
CPU_TESTS := cpu/test_along.py cpu/test_best_paths.py cpu/test_chains.py cpu/test_conversions.py cpu/test_ctc.py \
  cpu/test_groups.py cpu/test_linear_scan.py cpu/test_quantized.py cpu/test_rnn.py cpu/test_short_runs.py \
  crf ctc decoding hmm linear_scan recurrent rows segment trust/test_changing_indices.py
# griffe2md links every type name to an anchor, though the page has none for most of them.
API_PAGE := $(BIN)/griffe2md --format-md cuseq | sed -E 's/\[([^][]*)\]\(\#[^)]*\)/\1/g' \
  | $(BIN)/ruff format --stdin-filename docs/api.md
# An install compiles the CPU kernels, so it is repeated when they change.
INSTALLED := setup.cfg setup.py $(wildcard kernels_cpp/*)
WITHOUT_TORCH := batch batching bert crf decoding demo exchange/test_lists.py exchange/test_pickles.py hmm \
  layout paddle_rnn ragged linear_scan rows segment spans trust/test_rules.py views
# Keras runs on PyTorch here, and so do the references of CTC and the recurrent layers.
NAMING_TORCH = $(shell grep -rliE 'torch|keras|tests\.(ctc|recurrent)' tests --include='test_*.py' --exclude-dir=pytorch)
WITH_TORCH = tests/pytorch tests/project/test_docs.py $(sort $(NAMING_TORCH))
CHART_SUITES := ctc dense episodes gru lstm sums tagger training viterbi

.PHONY: demo test test-slow test-widths test-oldest test-torch test-assembly test-gpu sanitize-gpu gpu-bundle \
  wheels test-wheels bench bench-published chart docs lint

demo: $(VENV)/.demo
	@$(BIN)/python -m cuseq.demo $(ARGS)

test: $(VENV)/.dev
	$(PYTEST) $(ARGS)

test-slow: $(VENV)/.dev
	$(PYTEST) -m slow $(ARGS)

# The CPU kernels at every vector width, whatever this processor has, under AddressSanitizer and UBSan.
test-widths: $(VENV)/.dev
	$(BIN)/python -m tests.cpu.compiler $(WIDTHS)
	for bytes in $(WIDTHS); do \
	  $(ASAN) $(PYTEST) -m "compiled and not slow" --vector-bytes $$bytes $(CPU_TESTS:%=tests/%) $(ARGS) || exit 1; \
	done

# The oldest Python and NumPy that setup.cfg claims, on the tests that need no PyTorch.
test-oldest: BIN := .venv-oldest/bin
test-oldest:
	PYENV_VERSION=3.10 python3.10 -m venv .venv-oldest
	CUSEQ_BUILDS=baseline $(BIN)/python -m pip install --quiet --editable ".[bert,demo,hmm,nvrtc]" "numpy==2.0.0" \
	  awkward hmmlearn hypothesis ml_dtypes pyarrow pytest pytest-xdist scipy
	$(PYTEST) -m "not slow and not emulated and not cuda" $(WITHOUT_TORCH:%=tests/%) $(ARGS)

test-torch:
	for release in $(TORCH_RELEASES); do \
	  for tests in "$(or $(ARGS),$(WITH_TORCH))" "-m 'slow and not emulated and not cuda' tests/pytorch"; do \
	    $(MAKE) test VENV=.venv-torch-$$release TORCH=torch==$$release ARGS="$$tests" || exit 1; \
	  done; \
	done

test-assembly: $(VENV)/.dev
	$(BIN)/python -m tests.assembly $(ARGS)

test-gpu: $(VENV)/.dev
	$(BIN)/python -m pytest --require-gpu -m cuda $(ARGS)

sanitize-gpu: $(VENV)/.dev
	$(BIN)/python -m checkup memcheck racecheck --seconds inf -- $(ARGS)

gpu-bundle: | $(BIN)/python
	$(BIN)/python -m checkup.bundle $(GPU_PYTHON) $(GPU_PROCESSOR)

wheels: .venv-wheels/.wheels
	.venv-wheels/bin/python -m wheels build $(ARGS)

test-wheels: .venv-wheels/.wheels
	.venv-wheels/bin/python -m wheels test $(ARGS)

bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks $(ARGS)

bench-published: .venv-published/.published
	.venv-published/bin/python -m benchmarks published $(ARGS)

# Draws the README's chart from the saved run on AVX2.
chart: $(VENV)/.dev
	$(BIN)/python -m benchmarks $(CHART_SUITES) --load benchmarks/results/amd-epyc-2-cores-avx2.json --chart docs/speed.svg

docs: $(VENV)/.dev
	$(API_PAGE) > docs/api.md

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(API_PAGE) | diff docs/api.md - || { echo 'docs/api.md is out of date: run `make docs`'; exit 1; }

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: $(INSTALLED) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[demo$(CUDA:%=,%)]"
	touch $@

$(VENV)/.dev: $(INSTALLED) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[bert,demo,dev,hmm,torch,$(or $(CUDA),nvrtc)]" $(TORCH)
	touch $@

.venv-wheels/.wheels: wheels/requirements.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --requirement $<
	touch $@

.venv-published/.published: $(INSTALLED)
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --editable ".[published,torch$(CUDA:%=,%)]" $(TORCH)
	touch $@
