PYTHON ?= python3
VENV ?= .venv
# On Linux, PyPI's torch brings 3 GB of CUDA. To have that one: make setup TORCH=default
TORCH ?= cpu
UV = $(VENV)/bin/uv pip install --quiet --compile-bytecode --python $(VENV)/bin/python

.PHONY: setup demo test lint

setup: $(VENV)/.extras

demo: $(VENV)/.package
	$(VENV)/bin/python examples/demo.py

test: $(VENV)/.extras
	OMP_NUM_THREADS=1 $(VENV)/bin/python -m pytest -n 2 --dist loadfile

lint: $(VENV)/.extras
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

$(VENV)/.torch:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15) and "Python 3.15 or later is needed. Name one: make PYTHON=python3.15")'
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet uv
ifeq ($(TORCH),cpu)
	@$(UV) --no-deps --index-url https://download.pytorch.org/whl/cpu "torch>=2.16" 2>/dev/null \
		|| echo "PyTorch's index gave no CPU build of torch, so PyPI's larger one is used."
endif
	@touch $@

$(VENV)/.package: pyproject.toml $(VENV)/.torch
	$(UV) --editable .
	@touch $@

$(VENV)/.extras: pyproject.toml $(VENV)/.torch
	$(UV) --editable ".[serve,train,dev]"
	@touch $@ $(VENV)/.package
