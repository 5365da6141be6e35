# Each target but `gpu` creates the virtual environment that it needs.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SOURCES := named_axis losses nn
# The interpreter that gets the newest JAX.
NEWEST ?= python3.12
PYTEST := -m pytest -q -n auto --maxprocesses 8
# A fixed share of the tests: the percentiles $(1), and one in $(2) of those made for every op.
share = $(if $(ALL),,--share $(1) --rows-one-in $(2))
WITH_FORMS := tests/losses/test_heavy_torch.py tests/test_rows_torch.py \
  $(patsubst %,tests/named_axis/test_%_torch.py,contraction convolution distances pooling reductions resampling)
# The tests start many interpreters, and each would compile the sources anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all test-oldest test-newest meshes quick optimised parity models onnx browser notebooks docs lint bench gpu generate

demo: $(VENV)/.has-examples  ## Train a small transformer: make demo [FILE=book.txt] [STEPS=2500]
	@$(BIN)/python examples/train_transformer.py $(if $(FILE),"$(FILE)") $(if $(STEPS),--steps $(STEPS))

test: lint  ## Lint, check types, compare every op with PyTorch, and sample the other tests
	$(BIN)/python $(PYTEST) --dist loadfile --part main

test-all: test-newest test-oldest  ## The tests that `make test` leaves, on both JAX versions

test-newest: export XLA_FLAGS =
test-newest:  ## The newest JAX, on the machine code that users get
	@$(MAKE) --no-print-directory PYTHON=$(NEWEST) VENV=$(VENV)/newest $(VENV)/newest/.has-test-without-torch
	$(VENV)/newest/bin/python $(PYTEST) --without-torch $(call share,0-60,8) --dist loadfile
	$(VENV)/newest/bin/python $(PYTEST) --without-torch $(call share,0-100,8) --four-devices
	$(VENV)/newest/bin/python $(PYTEST) --without-torch $(call share,0-100,4) --optimised

test-oldest: $(VENV)/.has-test  ## The rest of those that need PyTorch, and a share of the others
	$(BIN)/python $(PYTEST) $(call share,60-100,16) --dist loadfile --part rest
	$(BIN)/python $(PYTEST) $(call share,0-25,16) --four-devices
	$(BIN)/python $(PYTEST) $(call share,0-50,8) --optimised
	$(BIN)/python $(PYTEST) $(call share,0-100,8) --part main --portable $(WITH_FORMS)

meshes: $(VENV)/.has-test  ## The tests of sharding, on four simulated devices
	$(BIN)/python $(PYTEST) --four-devices

quick: $(VENV)/.has-test  ## A sample of the tests, or one family's: make quick [FAMILY=pooling]
	$(BIN)/python $(PYTEST) --quick $(or $(FAMILY),all)

optimised: $(VENV)/.has-test  ## The tests that need the machine code that users get
	$(BIN)/python $(PYTEST) --optimised

parity: $(VENV)/.has-test  ## Compare on all of PyTorch's OpInfo samples: make parity [ONLY="sum F.conv2d"]
	$(BIN)/python -m tests.opinfo $(ONLY)
	$(if $(ONLY),,$(BIN)/python -m tests.moduleinfo)

models: $(VENV)/.has-test  ## Compare the examples with PyTorch, on downloaded weights
	XLA_FLAGS= $(BIN)/pytest -q -s tests/models/check_*.py

onnx:  ## Export models with jax2onnx, and test the older Orbax that it needs, in an environment of its own
	@$(MAKE) --no-print-directory VENV=$(VENV)/onnx $(VENV)/onnx/.has-test-onnx
	$(VENV)/onnx/bin/pytest -q tests/onnx/check_export.py tests/named_axis/test_sharded_checkpoint.py -m "not slow"

browser: $(VENV)/.has-test  ## Check the card in Chromium, and leave screenshots in build/
	$(BIN)/pytest -q tests/browser/check_card.py

notebooks: $(VENV)/.has-notebooks  ## Run the notebooks; SAVE=1 keeps their new outputs
	$(BIN)/jupyter execute $(if $(SAVE),--inplace) --timeout 600 notebooks/*.ipynb

docs: $(VENV)/.has-docs  ## Build the manual into site/
	$(BIN)/mkdocs build --strict

generate: $(VENV)/.has-test  ## Rewrite the exports, methods and index of ops from the registry
	$(BIN)/python -m tools.generate

lint: $(VENV)/.has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy $(SOURCES)

bench: $(VENV)/.has-bench  ## Compare with the peers: make bench [ONLY="overhead transformer"] [WITHOUT="torch.compile Haliax"]
	$(BIN)/python -m benchmarks $(ONLY)

gpu:  ## Check and time on a GPU, with this interpreter as it is; CPU=1 runs it small without one
	@$(PYTHON) -m tests.gpu $(if $(CPU),--cpu)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable ".[$*]"
	@touch $@
