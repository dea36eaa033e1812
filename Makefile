PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SOURCES := $(shell find api cli cluster connectors plan shards -type d -not -name __pycache__)
QUICK_TESTS := tests/api tests/test_install.py tests/cli/test_command.py tests/cluster/ray/test_internals.py \
	tests/cluster/runtime/test_user_functions.py

.PHONY: install demo test quick-test lint bench kafka kafka-stop

install: $(VENV)/installed

$(BIN)/uv:
	$(PYTHON) setup.py --check-host
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

# The editable install is a tree of links, so it is made again when a source file comes or goes.
$(VENV)/installed: pyproject.toml $(SOURCES) | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable '.[dev]'
	$(BIN)/python -m compileall -q build
	touch $@

demo: install
	$(BIN)/shardjoin demo

# Three workers keep two cores busy, since tests of real processes spend much of their time waiting.
# Left to itself, xdist would run the files with the fewest tests last, and those take longest.
test: install
	$(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

# What is most likely to differ between Pythons: the API, users' functions, the command, and a job on Ray.
quick-test: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder $(QUICK_TESTS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

bench: install
	$(BIN)/python benchmarks/bench.py $(BENCH)

# One Kafka node on loopback, for the broker tests. It prints the address to put in KAFKA_BOOTSTRAP.
kafka: install
	@PYTHONPATH=tests $(BIN)/python -m services.kafka_broker start

kafka-stop: install
	@PYTHONPATH=tests $(BIN)/python -m services.kafka_broker stop
