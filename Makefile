PYTHON ?= python3
BIN := .venv/bin

# The searches, the tests that sit out real pauses, and those that start other people's runners, servers and clients.
LONG := tests/gate/test_laws.py tests/gate/test_code_laws.py tests/fuzz/test_planted.py \
	tests/targets/test_node_suites.py tests/targets/test_junit_suites.py \
	tests/targets/test_services.py tests/targets/test_service_conduct.py \
	tests/targets/test_other_recorders.py \
	tests/agents/test_model_calls.py tests/agents/test_order.py tests/proxy/test_fence.py \
	tests/wire/test_native_projects.py tests/test_installation.py

.PHONY: run test test-long test-frameworks lint reference pictures benchmarks pins

run: .venv/.core
	$(BIN)/invary run
	@printf '\n%s\n\n' 'That was the shipped project, as it was accepted. The demo follows.'
	$(BIN)/invary demo

test: .venv/.dev
	$(BIN)/python -m compileall -q invary_ci tests/support
	$(BIN)/pytest -q -n auto $(addprefix --ignore=,$(LONG)) $(ARGS)

test-long: .venv/.dev
	$(BIN)/pytest -q -n auto $(LONG) $(ARGS)

test-frameworks: .venv/.dev .tools/frameworks/installed
	INVARY_FRAMEWORKS=.tools/frameworks $(BIN)/pytest -q tests/targets/with_frameworks.py

.tools/frameworks/installed: tests/targets/frameworks/requirements.txt
	$(PYTHON) -m venv --clear $(@D)/venv
	$(@D)/venv/bin/pip install -q -r $<
	npm install --silent --prefix $(@D) openai@6.49.0
	touch $@

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

reference: .venv/.dev
	$(BIN)/python packaging/reference.py

# Needs Chromium and chromedriver.
pictures: .venv/.dev
	$(BIN)/python packaging/pictures.py

benchmarks: .venv/.dev .tools/cassetter
	$(BIN)/pip install -q -c constraints.txt -r benchmarks/requirements.txt
	for script in $(filter-out %/busy_agents.py,$(wildcard benchmarks/[a-z]*.py)); do $(BIN)/python $$script || exit; done

# It cannot be installed beside pytest-recording, since both define --record-mode.
.tools/cassetter: | $(BIN)/pip
	$(BIN)/pip install -q --target $@ cassetter==0.17.0

# The oldest pytest that the plug-in and suites of tests work with.
.tools/oldest-pytest: | $(BIN)/pip
	$(BIN)/pip install -q --target $@ pytest==7.4.0

# Takes the newest versions that pyproject.toml allows.
pins:
	$(PYTHON) -m venv --clear .tools/pins
	.tools/pins/bin/pip install -q '.[dev]'
	.tools/pins/bin/pip freeze --exclude invary-ci > constraints.txt
	.tools/pins/bin/python packaging/known_prices.py

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -q -c constraints.txt -e .
	touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -q -c constraints.txt -e '.[dev]'
	touch $@ .venv/.core

include packaging/action.mk
