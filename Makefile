PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
PIP := PATH="$(BIN):$$PATH" $(BIN)/python -m pip install --quiet --constraint constraints.txt
CORE := $(shell find constrain/core -name '*.cpp' -o -name '*.hpp')
MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
PORT ?= 8000
BACKEND ?= constrain
MASKBENCH ?= ../shared/data/maskbench.jsonl.xz
FUNCTION_CALLS ?= ../shared/data/function-calls.jsonl
EXTRACTIONS ?= ../shared/data/extractions.jsonl.xz
GRAMMARS ?= ../shared/data/grammars.jsonl.xz
LONG_TESTS := generated_schemas outside_data concurrency hostile media real_answers grammar_masks \
	grammars structural_tags call_formats chat_templates generate_modes cli architectures

.PHONY: build demo test test-long test-load test-clients test-llama-cpp test-stacks test-installs \
	test-floors serve-vllm serve-sglang serve-llama fuzz lint format sanitize long-checks benchmark gpu

build: $(VENV)/built

$(VENV)/tools: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(PIP) cmake nanobind ninja scikit-build-core
	touch $@

# Without build isolation, the build folder is reused and a change recompiles only what it touches.
$(VENV)/built: $(VENV)/tools CMakeLists.txt $(CORE) $(wildcard grammars/*)
	$(PIP) --no-build-isolation --editable .
	touch $@

$(VENV)/with-%: $(VENV)/tools | build
	$(PIP) --no-build-isolation --editable '.[$*]'
	touch $@

demo:
	@test -e $(VENV)/built || echo "Installing into $(VENV) and building the core. This takes a few minutes."
	@$(MAKE) --no-print-directory build
	@$(BIN)/python examples/demo.py $(MODEL)

test: build $(VENV)/with-test build/oldest-transformers
	OMP_NUM_THREADS=1 $(BIN)/pytest --quiet --numprocesses auto --maxprocesses 4 --dist worksteal

test-long: build $(VENV)/with-test $(VENV)/with-benchmark build/downloaded
	CONSTRAIN_LONG=1 CONSTRAIN_EXAMPLES=20000 OMP_NUM_THREADS=1 $(BIN)/pytest --quiet -W default \
		--numprocesses auto --maxprocesses 4 --dist worksteal $(wildcard $(LONG_TESTS:%=tests/*/test_%.py)) tests/test_examples.py

build/oldest-transformers: pyproject.toml | build
	rm -rf $@
	$(PIP) --no-deps --no-compile --target $@ $$(grep -o 'transformers>=[0-9.]*' $< | tr '>' '=')

build/downloaded: | build
	PATH="$(BIN):$$PATH" tests/scripts/download.sh

test-load: build $(VENV)/with-test
	$(BIN)/python -m benchmarks.server_load

test-clients test-llama-cpp test-installs test-floors: test-%: build $(VENV)/with-test
	PATH="$(BIN):$$PATH" tests/scripts/$(subst -,_,$*).sh

test-stacks: build $(VENV)/with-test build/downloaded
	PATH="$(BIN):$$PATH" tests/stacks/run.sh

serve-vllm serve-sglang serve-llama: serve-%: build $(VENV)/with-test
	PATH="$(BIN):$$PATH" BACKEND=$(BACKEND) tests/stacks/serve.sh $* $(PORT) $(ARGUMENTS)

fuzz: build $(VENV)/with-test
	PATH="$(BIN):$$PATH" tests/fuzz/run.sh

lint: build $(VENV)/with-test $(VENV)/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(CORE)

format: $(VENV)/with-lint
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(CORE)

sanitize: sanitize-address sanitize-thread

sanitize-%: build $(VENV)/with-test
	PATH="$(BIN):$$PATH" tests/scripts/sanitize.sh $*

long-checks:
	@tests/scripts/long_checks.sh $(CHECKS)

benchmark: build $(VENV)/with-benchmark
	$(BIN)/python -m benchmarks.maskbench $(MASKBENCH) --engines constrain,llguidance
	$(BIN)/python -m benchmarks.maskbench $(MASKBENCH) --engines constrain,llguidance,glrmask --every 60
	$(BIN)/python -m benchmarks.reserve $(MASKBENCH)
	$(BIN)/python -m benchmarks.hard_schemas
	$(BIN)/python -m benchmarks.grammars $(GRAMMARS)
	$(BIN)/python -m benchmarks.grammars $(GRAMMARS) --tags --engines xgrammar --tools $(FUNCTION_CALLS)
	$(BIN)/python -m benchmarks.cpu_masking
	$(BIN)/python -m benchmarks.generate_step
	$(BIN)/python -m benchmarks.drafts $(FUNCTION_CALLS) $(MASKBENCH)
	$(BIN)/python -m benchmarks.host_time $(FUNCTION_CALLS) $(MASKBENCH)
	$(BIN)/python -m benchmarks.function_calls $(FUNCTION_CALLS)
	$(BIN)/python -m benchmarks.extractions $(EXTRACTIONS)
	$(BIN)/python -m benchmarks.scaling

# A machine with a GPU often has its own torch and no network, so this installs nothing.
GPU_PYTHON ?= $(if $(wildcard $(VENV)/built),$(BIN)/python,$(PYTHON))

gpu:
	@$(GPU_PYTHON) -c 'import constrain.core._native, fastapi, llama_models, llguidance, openai, pytest, xgrammar' || \
		{ echo "Install the package with its test and benchmark extras; see docs/development.md"; exit 1; }
	@$(GPU_PYTHON) -c 'import sys, torch; sys.exit(None if torch.cuda.is_available() else "no CUDA device")'
	HF_HUB_OFFLINE=1 $(GPU_PYTHON) -m pytest --quiet -W default $(wildcard tests/*/test_*_cuda.py)
	HF_HUB_OFFLINE=1 $(GPU_PYTHON) -m benchmarks.gpu $(FUNCTION_CALLS) $(MASKBENCH)
