# Each target but gpu-installed sets up what it needs in a virtual environment.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test versions pyodide opinfo breaks lint benchmark gpu gpu-installed reference

demo: $(VENV)/.examples
	$(BIN)/python examples/apples_pears.py $(ARGS)

test: $(VENV)/.test
	$(BIN)/python -m pytest -n auto $(ARGS)

# The quick tests on the oldest versions that pyproject.toml admits, and on the newest. It needs micromamba.
VERSIONS ?= oldest newest free-threaded
versions:
	for name in $(VERSIONS); do PYTHON=$(PYTHON) .ci/versions $$name $(ARGS) || exit 1; done

# Some of the tests in Pyodide, which is Python in WebAssembly. It needs Node.js.
pyodide: | $(BIN)/python
	PYTHON=$(BIN)/python .ci/pyodide $(ARGS)

# PyTorch's own test databases, against every name that is offered.
opinfo: reference
	$(BIN)/python tests/support/opinfo.py $(ARGS)

# Break every derivative rule in turn; the gradient checks must notice each time.
breaks: $(VENV)/.test
	$(BIN)/python tests/support/break_rules.py

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: reference $(VENV)/.benchmarks
	$(BIN)/python benchmarks/training.py $(ARGS)
	$(BIN)/python benchmarks/compiled.py $(ARGS)

# On a machine with an NVIDIA GPU: the whole suite, the examples and the benchmark, all on it. CUDA is 12 or 13.
CUDA ?= 13
gpu: reference $(VENV)/.test $(VENV)/.benchmarks $(VENV)/.cuda$(CUDA)
	$(MAKE) gpu-installed PYTHON=$(BIN)/python

# The same with the packages that PYTHON already has, for a machine that has no network. Each step may be run alone.
GPU_STEPS := gpu-basics gpu-examples gpu-benchmark gpu-values gpu-derivatives gpu-library gpu-rest
GPU_TESTS = MICROTORCH_REQUIRE_GPU=1 $(PYTHON) -m pytest -n auto --maxprocesses 8 $(ARGS)
GPU_BASICS := tests/test_cuda.py tests/test_random.py tests/arrays tests/engine tests/tensors
GPU_LIBRARY := tests/nn tests/optim tests/science tests/distributions tests/serialization tests/vision
.PHONY: $(GPU_STEPS)
$(GPU_STEPS): export PYTHONPATH := $(CURDIR)$(if $(PYTHONPATH),:$(PYTHONPATH))
gpu-installed: $(GPU_STEPS)
gpu-basics:
	$(GPU_TESTS) $(GPU_BASICS)
gpu-examples:
	mkdir -p build
	for example in apples_pears digits char_gpt pinn; do \
	  $(PYTHON) examples/$$example.py --device cuda --plot build/$$example.png || exit 1; \
	done
gpu-benchmark:
	$(PYTHON) benchmarks/training.py --device cuda
gpu-values:
	$(GPU_TESTS) tests/ops -k "cuda and not finite_differences"
gpu-derivatives:
	$(GPU_TESTS) tests/ops -k "cuda and finite_differences"
gpu-library:
	$(GPU_TESTS) $(GPU_LIBRARY)
gpu-rest:
	$(GPU_TESTS) $(addprefix --ignore=,$(GPU_BASICS) $(GPU_LIBRARY)) -k "cuda or not test_ops"

# PyTorch and torchvision, for the tests and benchmarks that compare with them.
reference: $(VENV)/.reference $(VENV)/.vision $(VENV)/.torchvision

# Without its dependencies, so that it cannot replace the PyTorch that is installed.
$(VENV)/.torchvision: $(VENV)/.reference
	$(BIN)/python -m pip install --quiet --no-deps "torchvision==0.28.*"
	touch $@

$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)
