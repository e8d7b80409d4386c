PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt
PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest \
	--ignore tests/containers --ignore tests/k8s --ignore tests/release/lowest
NOT_SLOW := -m 'not slow' --numprocesses 2 --dist loadfile
QUICK := $(addprefix tests/,aggregator cli detector federation library release reputation serving worker)

.PHONY: setup demo check test lint bench speed programs
.PHONY: test-quick test-slow test-lowest test-containers test-k8s

setup: .venv/.development

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) --editable '.[all]'
	touch $@

# It holds all of the product, which is then not installed again.
.venv/.development: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) 'pip>=25.1'
	$(PIP) --editable '.[all,compiled,flower,nvflare,privacy,ray]' --group dev
	touch $@ .venv/.product

demo: .venv/.product
	$(BIN)/fedwarden demo

programs:
	scripts/programs

check: lint programs
	$(PYTEST) $(NOT_SLOW) $(QUICK)

test: test-quick test-slow

test-quick: setup programs
	$(PYTEST) $(NOT_SLOW) --durations 10

# The slow tests start many processes, so they run one at a time.
test-slow: setup programs
	$(PYTEST) -m slow --durations 10

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/buf lint protos
	$(BIN)/buf breaking protos --against tests/release/record/protos.binpb
	scripts/stubs --check
	$(BIN)/mkdocs build --strict --site-dir $(CURDIR)/build/site

bench: .venv/.product
	$(BIN)/fedwarden bench hardened $(ARGS)

speed: setup programs
	$(BIN)/python -m benchmarks $(ARGS)

test-lowest: setup
	$(BIN)/pytest tests/release/lowest $(ARGS)

test-containers: setup
	$(BIN)/pytest tests/containers $(ARGS)

test-k8s: setup
	$(BIN)/pytest tests/k8s $(ARGS)
