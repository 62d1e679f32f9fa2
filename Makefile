PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
BUILT_FROM := pyproject.toml $(shell find native -type f ! -name "*.pyc") models $(shell find models -name model.toml ! -path "* *")
C_FILES := $(shell find native tests benchmarks/armcount -name '*.[ch]')
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check

.PHONY: run install test lint format bench wheel constraints clean

run: install  ## Serve on http://127.0.0.1:8000. Options go in ARGS
	$(BIN)/convlet serve $(ARGS)

install: $(VENV)/installed

test: $(VENV)/with-test  ## Run the tests. Options for pytest go in ARGS
	$(BIN)/pytest --numprocesses=2 --dist=loadfile -rfEs $(ARGS)

lint: $(VENV)/with-lint $(VENV)/with-test $(VENV)/with-bench
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run --Werror $(C_FILES)

format: $(VENV)/with-lint
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format
	$(BIN)/clang-format -i $(C_FILES)

bench: $(VENV)/with-bench  ## Time Convlet in turns with its peers. Options go in ARGS
	$(INSTALL) --no-deps pnnx  # ncnn's converter, without the PyTorch that it does not need here
	$(BIN)/python -m benchmarks.peers $(ARGS)

wheel: $(VENV)/pyvenv.cfg
	$(BIN)/python -m pip wheel --quiet --no-deps --wheel-dir dist --config-settings build-dir=build/native .

constraints: $(VENV)/with-lint  ## Refresh the versions that the image and CI install
	.ci/pin

clean:
	rm -rf $(VENV) build dist

$(VENV)/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Convlet needs Python 3.11 or later. Name one with: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV) || { rm -rf $(VENV); exit 1; }

# Python sources are used in place. The library and the built-in manifests are installed.
$(VENV)/installed: $(BUILT_FROM) $(VENV)/pyvenv.cfg
	@echo "Installing into $(VENV) and compiling the kernels. The first time takes a few minutes."
	$(INSTALL) --config-settings build-dir=build/native --editable .
	touch $@

# One of pyproject.toml's extras, without building the package again.
$(VENV)/with-%: pyproject.toml | $(VENV)/installed
	$(BIN)/python -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["optional-dependencies"]["$*"], sep="\n")' > $@.txt
	$(INSTALL) --requirement $@.txt
	touch $@
