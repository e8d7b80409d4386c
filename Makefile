PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt
PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest \
	--ignore tests/containers --ignore tests/k8s --ignore tests/release/lowest
IN_PARALLEL := --numprocesses 2 --dist loadfile
QUICK := $(addprefix tests/,aggregator cli detector federation library release reputation serving worker)

# tests/conftest.py marks each test with the programs that it runs. `make test` takes those that
# need Redis or nothing, and each of these programs has a target, such as `make test-chromium`.
PROGRAMS := seaweedfs chromium prometheus node git openssl namespaces
ONLY_REDIS := $(PROGRAMS:%=and not %)

.PHONY: setup demo check test lint bench speed programs
.PHONY: test-quick test-slow test-lowest test-containers test-k8s $(PROGRAMS:%=test-%)

setup: .venv/.development

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) --editable '.[all]'
	touch $@

# It holds all of the product, which is then not installed again.
.venv/.development: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) 'pip>=25.1'
	$(PIP) --editable '.[all,flower,mlflow,nvflare,privacy,ray]' --group dev
	touch $@ .venv/.product

demo: .venv/.product
	$(BIN)/fedwarden demo

programs:
	scripts/programs redis $(PROGRAMS)

install-%:
	scripts/programs $*

check: lint
	$(PYTEST) $(IN_PARALLEL) -m 'not slow and not redis $(ONLY_REDIS)' $(QUICK)

test: test-quick test-slow

test-quick: install-redis setup
	$(PYTEST) $(IN_PARALLEL) -m 'not slow $(ONLY_REDIS)' --durations 10

# The slow tests start many processes, so they run one at a time.
test-slow: install-redis setup
	$(PYTEST) -m 'slow $(ONLY_REDIS)' --durations 10

$(PROGRAMS:%=test-%): test-%: install-% setup
	$(PYTEST) -m $* --durations 10

test-seaweedfs test-chromium test-prometheus: install-redis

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

speed: install-redis install-seaweedfs setup
	$(BIN)/python -m benchmarks $(ARGS)

test-lowest: setup
	$(BIN)/pytest tests/release/lowest $(ARGS)

test-containers: setup
	$(BIN)/pytest tests/containers $(ARGS)

test-k8s: setup
	$(BIN)/pytest tests/k8s $(ARGS)
