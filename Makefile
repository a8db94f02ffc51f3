# Each command first installs what it needs into .venv, which it makes with $(PYTHON).
# With PY=<a Python that has the packages>, it runs there and installs nothing.
# ARGS is passed on: make test ARGS="-k sparse".

PYTHON ?= python3
VENV ?= .venv
# What pip is asked for before all else, so that no other package chooses torch's build.
# It may hold pip's options, such as the --index-url of a CPU or CUDA build.
TORCH ?= torch==2.13.0

ifdef PY
export PYTHONPATH := $(CURDIR)$(if $(PYTHONPATH),:$(PYTHONPATH))
else
PY := $(VENV)/bin/python
extras = $(addprefix $(VENV)/.extra-,$1)
endif

PYTEST = -m pytest -n logical --maxprocesses 8 --dist worksteal
LOWEST = build/lowest

.PHONY: demo test test-slow test-gpu test-download test-lowest test-install lint docs bench bench-gpu
.NOTPARALLEL:

demo: $(call extras,sklearn)
	$(PY) docs/examples/demo.py

test: $(call extras,test)
	$(PY) $(PYTEST) $(ARGS)

test-slow: $(call extras,test)
	$(PY) $(PYTEST) -m slow $(ARGS)

test-gpu: $(call extras,test cupy)
	$(PY) $(PYTEST) -m gpu $(ARGS)

test-download: $(call extras,download)
	$(PY) -m pytest -m download $(ARGS)

# Pins each "name>=version" of pyproject.toml. Triton follows torch, and torch follows $(TORCH):
# TORCH=torch==2.11.0 tests their bounds too, which on Linux downloads gigabytes of CUDA libraries.
test-lowest:
	$(PYTHON) -m venv $(LOWEST)
	grep -oE '"[^" ]+>=[0-9.]+' pyproject.toml | grep -vE '"(torch|triton)>' \
		| sed -E 's/"|\[.*\]//g; s/>=/==/' > $(LOWEST)/pins.txt
	$(LOWEST)/bin/python -m pip install -q $(TORCH)
	$(LOWEST)/bin/python -m pip install -q -c $(LOWEST)/pins.txt -e '.[test]'
	$(LOWEST)/bin/python $(PYTEST) $(ARGS)

test-install:
	$(PYTHON) .ci/check_install.py

lint: $(call extras,lint)
	$(PY) -m ruff check .
	$(PY) -m ruff format --check .
	$(PY) -m mypy
	$(PY) -c "from importlinter.cli import lint_imports_command as run; run()"

docs: $(call extras,docs)
	$(PY) -W error::UserWarning -m sphinx --fail-on-warning -Eq -d build/doctrees -c docs . site
	@echo "The manual is in site/index.html"

bench: $(call extras,test peers)
	@mkdir -p benchmarks/results
	$(PY) -m benchmarks --csv benchmarks/results/cpu.csv $(ARGS)

bench-gpu: $(call extras,test cupy)
	@mkdir -p benchmarks/results
	$(PY) -m benchmarks --device cuda --budget 0.1 --csv benchmarks/results/cuda.csv $(ARGS)

$(VENV)/.torch:
	test -x $(PY) || $(PYTHON) -m venv $(VENV)
	$(PY) -m pip install -q $(TORCH)
	@touch $@

$(VENV)/.extra-%: pyproject.toml $(VENV)/.torch
	$(PY) -m pip install -q -e '.[$*]'
	@touch $@
