PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALL ?= $(BIN)/pip install -q --disable-pip-version-check
NEWEST_NATS := build/nats-sid/nats-server
PYTHONS := 3.11 3.14
# The tests of the adapters, which all use this harness, and those of the two clients.
CLIENT_TESTS = $(sort $(shell grep -l tests.harness.steering tests/integration/test_*.py) \
	$(addprefix tests/integration/test_,blocking.py runs.py turns.py turn_in_generator.py) \
	$(addprefix tests/unit/test_,background.py tool_budget.py) tests/e2e/test_blocking_programs.py)
export PATH := $(CURDIR)/$(BIN):$(PATH)
# The tests start hundreds of processes, each of which would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: dev example asyncapi test test-js test-pythons test-real test-prometheus test-chart test-agents check chaos bench nats constraints

dev: $(VENV)/.runtime nats ## Run NATS and the service, with sample loops
	@$(BIN)/loopsteer dev $(ARGS)

example: export PYDANTIC_AI_NO_BANNER = 1
example: $(VENV)/.runtime ## Agents at work on a mock provider; run `make dev` first
	@$(BIN)/pip install -q --disable-pip-version-check -c constraints.txt -e ".[pydantic-ai]"
	@$(BIN)/python examples/runaway/run.py
	@$(BIN)/python examples/canary/run.py
	@$(BIN)/python examples/outage/run.py $(ARGS)

test: $(VENV)/.dev nats $(NEWEST_NATS) ## Run the tests; ARGS=--docker takes NATS from testcontainers
	$(BIN)/pytest -n 4 --dist loadgroup -m "not javascript" $(ARGS)

test-js: $(VENV)/.dev nats ## Run the JavaScript examples and single sign-on; needs Node.js
	$(BIN)/pytest -m javascript tests/e2e/test_deployment.py tests/e2e/test_gateway_javascript.py tests/web/test_api.py \
		tests/web/test_sign_on.py

test-pythons: $(PYTHONS:%=build/python%/.dev) nats ## Test the adapters and clients on each Python; no part of CI
	@for version in $(PYTHONS); do echo "Python $$version"; \
		build/python$$version/venv/bin/pytest -n 3 --dist loadgroup $(CLIENT_TESTS) $(ARGS) || exit; done

build/python%/.dev: pyproject.toml constraints.txt
	scripts/get-python $(@D) $*
	$(@D)/venv/bin/pip install -q --disable-pip-version-check -c constraints.txt -e ".[dev]"
	@touch $@

test-real: test-agents build/real/model.gguf ## Run coding agents, and the adapters against llama.cpp; no part of CI
	scripts/get-llama-server build/real
	$(BIN)/pytest tests/real/test_llama_cpp.py $(ARGS)

test-agents: $(VENV)/.dev nats build/agents/.installed ## Run Claude Code and Codex under `exec`, against a mock
	$(BIN)/pytest tests/real/test_coding_agents.py $(ARGS)

# Copies of the tests' own, which know of no login. Codex crashes on Node 20.
build/agents/.installed:
	micromamba create -q -y -p $(CURDIR)/build/node -c conda-forge nodejs=24
	PATH="$(CURDIR)/build/node/bin:$$PATH" npm install --silent --no-audit --no-fund --no-package-lock \
		--prefix $(@D) @anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.4
	@touch $@

test-prometheus: $(VENV)/.dev nats $(addprefix build/prometheus/,prometheus promtool) ## Check the dashboard and alerts; no part of CI
	$(BIN)/pytest tests/prometheus $(ARGS)

build/prometheus/%:
	mkdir -p $(@D)
	scripts/unpack-debian trixie $* $(CURDIR)/$@

test-chart: $(VENV)/.dev nats build/kubernetes/bin/helm ## Check the Helm chart; no part of CI
	$(BIN)/pytest tests/kubernetes $(ARGS)

build/kubernetes/bin/helm:
	micromamba create -q -y -p $(CURDIR)/build/kubernetes -c conda-forge kubernetes-helm=4.2 kubernetes-server=1.34 etcd

build/real/model.gguf: scripts/tiny_model.py
	$(PYTHON) -m venv build/real/venv
	build/real/venv/bin/pip install -q --disable-pip-version-check gguf huggingface_hub
	build/real/venv/bin/python scripts/tiny_model.py $@

check: $(VENV)/.dev ## ruff, mypy --strict and import-linter
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@# The packages lie flat, so the checkers get a folder in which they have their real names.
	@mkdir -p build/typecheck/loopsteer
	@for name in events domain projections transport wording client services web cli; do \
		ln -sfn ../../../$$name build/typecheck/loopsteer/$$name; done
	$(BIN)/mypy
	PYTHONPATH=build/typecheck $(BIN)/lint-imports --no-cache

chaos: $(VENV)/.dev nats ## Kill and pause a cluster under load; SUITE=sid takes Debian's newest NATS
	$(if $(SUITE),scripts/get-nats-server build/nats-$(SUITE) $(SUITE))
	$(BIN)/python -m tests.chaos $(if $(SUITE),--nats build/nats-$(SUITE)/nats-server) $(ARGS)

bench: $(VENV)/.dev nats $(NEWEST_NATS) build/litellm/.installed ## Measure loopsteer beside its peers
	scripts/get-etcd $(BIN)
	$(BIN)/pip install -q -c constraints.txt -e ".[bench]"
	$(BIN)/python -m benchmarks $(ARGS)

# A venv of its own, so that its many pins stay out of ours.
build/litellm/.installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q --disable-pip-version-check 'litellm[proxy]==1.108.22'
	@touch $@

asyncapi: $(VENV)/.runtime ## Write docs/asyncapi.json from the Structs
	$(BIN)/python scripts/asyncapi.py > docs/asyncapi.json

constraints: ## Pin the newest versions that pyproject.toml allows
	$(PYTHON) -m venv --clear build/pins
	build/pins/bin/pip install -q -e ".[dev,bench]"
	build/pins/bin/pip freeze --exclude-editable > constraints.txt

nats: $(BIN)/python
	@scripts/get-nats-server $(BIN)

$(NEWEST_NATS):
	scripts/get-nats-server $(@D) sid

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "loopsteer needs Python 3.11 or newer; try make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.runtime: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install -q --disable-pip-version-check -c constraints.txt -e .
	@touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) -c constraints.txt -e ".[dev]"
	@touch $@ $(VENV)/.runtime
