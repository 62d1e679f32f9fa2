SHELL := bash
PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
BUILT_FROM := pyproject.toml $(shell find native -type f ! -name "*.pyc") models $(shell find models -name model.toml ! -path "* *")
C_FILES := $(shell find native tests benchmarks/armcount -name '*.[ch]')
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
# A file named after the CPU's features, so that a card moved to another board gets its kernels.
THIS_CPU := build/cpu-$(firstword $(shell grep -m1 -E '^(flags|Features)' /proc/cpuinfo | cksum))

.PHONY: run install test lint format bench wheel wheels constraints clean

run: install  ## Serve on http://127.0.0.1:8000. Options go in ARGS
	$(BIN)/convlet serve $(ARGS)

install: $(VENV)/installed $(EXTRAS:%=$(VENV)/with-%)  ## Extras go in EXTRAS, as in "watch grpc"

test: install $(VENV)/with-test  ## Run the tests. Options for pytest go in ARGS
	$(BIN)/pytest --numprocesses=2 --dist=loadfile -rfEs $(ARGS)

lint: install $(VENV)/with-lint $(VENV)/with-test $(VENV)/with-bench
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run --Werror $(C_FILES)

format: $(VENV)/with-lint
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format
	$(BIN)/clang-format -i $(C_FILES)

bench: install $(VENV)/with-bench  ## Time Convlet in turns with its peers. Options go in ARGS
	$(INSTALL) --no-deps pnnx  # ncnn's converter, without the PyTorch that it does not need here
	$(BIN)/python -m benchmarks.peers $(ARGS)

wheels: $(VENV)/with-wheels  ## The sdist, and wheels for x86-64 and aarch64, in dist
	PATH="$(CURDIR)/$(BIN):$$PATH" deploy/wheels/build x86_64 aarch64

wheel: $(VENV)/with-wheels  ## The same for this machine's architecture alone
	PATH="$(CURDIR)/$(BIN):$$PATH" deploy/wheels/build "$$(uname -m)"

constraints: $(VENV)/with-lint  ## Refresh the versions that the image and CI install
	.ci/pin

clean:
	rm -rf $(VENV) build dist

$(VENV)/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Convlet needs Python 3.11 or later. Name one with: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV) || { rm -rf $(VENV); exit 1; }

$(THIS_CPU):
	@mkdir -p build && rm -f build/cpu-* && touch $@

# Python sources are used in place. The library and the built-in manifests are installed.
# pip shows the compiler's progress only in its verbose log, so those lines are picked out of it.
$(VENV)/installed: $(BUILT_FROM) $(VENV)/pyvenv.cfg $(THIS_CPU)
	@echo "Installing into $(VENV), and compiling the kernels that this CPU can run."
	@set -o pipefail; CMAKE_BUILD_PARALLEL_LEVEL=$${CMAKE_BUILD_PARALLEL_LEVEL:-$$(nproc)} \
	$(BIN)/python -m pip install --verbose --disable-pip-version-check --editable . \
	  --config-settings build-dir=build/native --config-settings cmake.define.THIS_CPU_ONLY=ON 2>&1 | \
	tee build/install.log | sed -unE $(PROGRESS) || { tail -n 60 build/install.log; exit 1; }
	@$(BIN)/python -m compileall -q engine service
	@touch $@

PROGRESS := -e 's,^ *(\[[0-9]+/[0-9]+\]) Building C object CMakeFiles/(.+)\.dir/(.+)\.o$$,\1 Compiling \3 (\2),p' \
            -e 's,^Collecting ([a-zA-Z0-9_.-]+).*,Fetching \1,p' \
            -e 's,^Installing collected packages.*,Installing the packages,p'

# One of pyproject.toml's extras, without building the package again.
$(VENV)/with-%: pyproject.toml | $(VENV)/pyvenv.cfg
	@echo "Installing the extra '$*'."
	@$(BIN)/python -c 'import sys, tomllib; extras = tomllib.load(open("pyproject.toml", "rb"))["project"]["optional-dependencies"]; print(*extras.get("$*") or sys.exit("There is no such extra. Choose from: " + " ".join(extras)), sep="\n")' > $@.txt
	@$(INSTALL) --requirement $@.txt
	@touch $@
