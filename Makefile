PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt
PROCESSES ?= 4
# The tests run copies of the source and earlier releases many times, so those may keep their bytecode.
# Files start in the order of their collection, in which tests/conftest.py puts the long ones first.
PYTEST := env -u PYTHONDONTWRITEBYTECODE $(BIN)/pytest -n $(PROCESSES) --dist loadfile --no-loadscope-reorder

.PHONY: install bytecode demo unit test e2e lint generate chaos node bench wheel-check

install: .venv/.has-dev

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# One marker for each extra, so that a target installs only what it needs.
.venv/.has-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) --editable '.[$*]'
	touch $@

# Each process that is started would compile the source again where PYTHONDONTWRITEBYTECODE is set.
bytecode: | $(BIN)/pip
	@$(BIN)/python -m compileall -q deadhead producers workers

demo: .venv/.has-sandbox bytecode
	$(BIN)/deadhead demo

# The pure rules, and the ledger on fakeredis. These start no server, and so fetch none.
unit: install
	$(BIN)/pytest -n 2 -q -rfEs tests/unit tests/ledger -m 'not real_redis'

# The unit tests come last, because their short files keep every core busy to the end.
test: install bytecode
	$(PYTEST) tests/e2e/test_each_chain.py tests/chains tests/worsening tests/ledger tests/unit

e2e: install bytecode
	@{ command -v chromium || command -v chromium-browser || command -v google-chrome; } >/dev/null || { \
	  echo 'The browser tests need Chromium on PATH. Install its package, or on Debian, without root:'; \
	  echo '  PATH=$$(.ci/chromium):$$PATH make e2e'; exit 1; }
	$(PYTEST) tests/e2e --ignore tests/e2e/test_each_chain.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The chart's data, the kustomize folder and the manual's reference, after a change to what they are made from.
generate: install
	$(BIN)/python -m compose.generator

chaos: install bytecode
	$(BIN)/python -m tests.chaos

# The chart on a real kubelet, in namespaces of its own. ARGS go to pytest.
node: install bytecode
	$(BIN)/python -m tests.node $(ARGS)

bench: .venv/.has-bench bytecode
	$(BIN)/python -m benchmarks

# The demo from a built wheel, in a folder from which the checkout cannot be imported.
wheel-check: install
	set -e; away=$$(mktemp -d); trap 'rm -rf "$$away"' EXIT; unset PYTHONPATH; \
	$(BIN)/python -m build --outdir "$$away" >/dev/null; \
	$(PYTHON) -m venv "$$away/venv"; \
	"$$away/venv/bin/pip" install --quiet --constraint constraints.txt "$$(echo "$$away"/*.whl)[sandbox]"; \
	cd "$$away"; venv/bin/deadhead demo
