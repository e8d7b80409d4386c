PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt
PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest \
	--ignore tests/containers --ignore tests/k8s

.PHONY: setup demo test lint bench speed programs test-containers test-k8s

setup: .venv/.development

.venv/.product: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) 'pip>=25.1'
	$(PIP) --editable '.[all]'
	touch $@

.venv/.development: .venv/.product
	$(PIP) --editable '.[all,flower,nvflare]' --group dev
	touch $@

demo: .venv/.product
	$(BIN)/fedwarden demo

programs:
	scripts/programs

# The slow tests start many processes, so they run one at a time.
test: setup programs
	$(PYTEST) -m 'not slow' --numprocesses 2 --dist loadfile
	$(PYTEST) -m slow --durations 10

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/buf lint protos
	scripts/stubs --check

bench: .venv/.product
	$(BIN)/fedwarden bench hardened $(ARGS)

speed: setup programs
	$(BIN)/python -m benchmarks $(ARGS)

test-containers: setup
	$(BIN)/pytest tests/containers $(ARGS)

test-k8s: setup
	$(BIN)/pytest tests/k8s $(ARGS)
