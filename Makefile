# Every target sets up what it needs in .venv. Choose the interpreter with `make PYTHON=python3.12`.
PYTHON ?= python3
BIN := .venv/bin
PIP_INSTALL = $(BIN)/python -m pip install --quiet --disable-pip-version-check

# The tests mostly wait, so more processes than cores pay off. JOBS=0 runs them in one.
JOBS ?= 3
PYTEST = OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses $(JOBS) --dist loadfile --no-loadscope-reorder

.PHONY: help demo test quick faults gauntlet floors lint programs constraints

help:
	@echo "make demo         watch the worker learn, on a local Apache Kafka"
	@echo "make test         run the tests; ARGS='tests/local -x' goes to pytest"
	@echo "make quick        run the tests that need no broker"
	@echo "make faults       strike every kind of fault twice, under traffic; about 20 minutes"
	@echo "make gauntlet     play the agent beside plain rivals in every world; ARGS=--help"
	@echo "make floors       run the tests that need no broker on the oldest versions that are allowed"
	@echo "make lint         check style, formatting, types and the layers of imports"
	@echo "make constraints  lock the dependencies again; ARGS=--upgrade takes newer versions"

demo: .venv/demo.installed
	$(BIN)/stream-agent demo $(ARGS)

test: programs
	$(PYTEST) $(ARGS)

quick: programs
	$(PYTEST) -m "not broker and not slow" $(ARGS)

faults: programs
	$(BIN)/python -m tests.faults.run $(ARGS)

# scikit-learn has the digits, and scipy a peer. The rest of the extra `bench` is not needed here.
gauntlet: .venv/dev.installed
	@$(PIP_INSTALL) --constraint constraints.txt scikit-learn scipy
	OMP_NUM_THREADS=1 $(BIN)/python -m benchmarks.gauntlet $(ARGS)

# In an environment of its own. Only what pyproject.toml names for users is held at its floor.
floors: BIN := .venv/floors/bin
floors:
	$(PYTHON) -m venv --clear .venv/floors
	$(PIP_INSTALL) uv
	$(BIN)/python -m tests.support.floors > .venv/floors/floors.txt
	$(BIN)/uv pip install --quiet --python $(BIN)/python --constraint .venv/floors/floors.txt \
		--editable ".[test]"
	@$(BIN)/python -m tests.support.programs
	$(PYTEST) -m "not broker" $(ARGS)

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict stream_agent
	$(BIN)/lint-imports

# Ahead of the tests, so that a slow download does not count against a test's time limit.
programs: .venv/dev.installed
	@$(BIN)/python -m tests.support.programs

constraints: | $(BIN)/pip
	$(PIP_INSTALL) uv
	$(BIN)/uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 --quiet \
		--no-annotate --custom-compile-command "make constraints" -o constraints.txt $(ARGS)
	$(BIN)/uv pip compile pyproject.toml --extra litellm --universal --python-version 3.11 --quiet \
		--no-annotate --custom-compile-command "make constraints" -o constraints-litellm.txt $(ARGS)

.venv/demo.installed .venv/dev.installed: .venv/%.installed: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing stream-agent[$*] into .venv"
	@$(PIP_INSTALL) --constraint constraints.txt --editable ".[$*]"
	@touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or newer is needed: name one, as in make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
