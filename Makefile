PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet

.PHONY: run test test-slow test-engines test-llamacpp test-installs test-gpu gpu-packages lint vllm

run: $(VENV)/.installed
	$(BIN)/dflash-lens serve --open $(ARGS)

# A file's tests stay in one process, where they share their fixtures, and the slow files come first by their names.
# ARGS="-n 0" runs all in one.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder
# These tests often wait for a job, so it takes three processes to fill two cores.
test: $(VENV)/.installed-dev
	$(PYTEST) -n 3 $(ARGS)

test-slow: $(VENV)/.installed-dev
	$(PYTEST) -m slow $(ARGS)

# Against a real vLLM and real trainers, which go into an environment of their own.
ENGINES ?= $(CURDIR)/.venv-test-engines
test-engines: $(VENV)/.installed-dev
	.ci/install-test-engines $(ENGINES)
	TEST_ENGINES=$(ENGINES) $(PYTEST) --maxprocesses 2 -m engines $(ARGS)

# Benchmarks on a real llama.cpp. The acceptance lengths that they print are shown.
test-llamacpp: $(VENV)/.installed-dev
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -m llamacpp -rP --show-capture=stdout $(ARGS)

# A wheel, a git URL and the Dockerfile's steps, from what is committed.
test-installs: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -m installs $(ARGS)

# Uses PYTHON as it is, installs nothing and downloads nothing.
test-gpu:
	PYTHONPATH=$(CURDIR):$(CURDIR)/.gpu-packages $(PYTHON) -m pytest tests/gpu --confcutdir tests/gpu $(ARGS)

# The small packages that a machine with torch and transformers often lacks, to be copied there with the checkout.
GPU_PYTHON_VERSION ?= 3.12
gpu-packages:
	$(PYTHON) -m pip install --quiet --no-warn-conflicts --upgrade --target .gpu-packages --only-binary :all: \
		--python-version $(GPU_PYTHON_VERSION) --constraint requirements.txt \
		cachetools chardet gguf httpx2 ijson natsort platformdirs pydantic pydantic-settings pyjson5 tabulate tenacity

# mypy gets the two folders under the names that they are installed as.
lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p build/source/dflash_lens
	ln -sfn ../../../app build/source/dflash_lens/app
	ln -sfn ../../../pages build/source/dflash_lens/pages
	MYPYPATH=build/source $(BIN)/mypy -p dflash_core -p dflash_lens -p scripts
	PYTHONPATH=build/source $(BIN)/lint-imports

vllm: requirements-vllm.txt
	$(PYTHON) -m venv .venv-vllm
	.venv-vllm/bin/python -m pip install -r requirements-vllm.txt

$(VENV)/.installed: requirements.txt pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(PIP) -r requirements.txt
	$(PIP) --no-deps -e .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed requirements-dev.txt
	$(PIP) -r requirements-dev.txt
	$(PIP) --no-deps dflash==0.1.0
	touch $@
