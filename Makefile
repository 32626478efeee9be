# A short front to CMake. Example: make test BUILD=build-sanitize CMAKE_FLAGS=-DSW_SANITIZE=ON
BUILD ?= build
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
PYTHON_TESTS ?= tests/python
VENV := build/venv
MAKEFLAGS += --no-print-directory

.PHONY: all configure configure-mpi demo lint format docs clean coverage fuzz soak mutants
.PHONY: test test-threads test-large test-network test-conformance test-downloads test-frameworks test-damaged
.PHONY: bench bench-kernels bench-predict bench-published gpu

all: configure
	@cmake --build $(BUILD) --parallel $(JOBS) --target command

configure:
	@scripts/install-packages build
	@cmake -S . -B $(BUILD) --log-level=WARNING $(CMAKE_FLAGS)

# MPI comes first, so that CMake finds it.
configure-mpi:
	@scripts/install-packages mpi
	@$(MAKE) configure

test: configure-mpi $(VENV)/installed
	@cmake --build $(BUILD) --parallel $(JOBS)
	ctest --test-dir $(BUILD) --parallel $(JOBS) --output-on-failure --no-tests=error $(CTEST_FLAGS)
	SW_BUILD=$(BUILD) SHARDWRIGHT_CACHE=$(abspath build)/cache \
	    $(VENV)/bin/pytest -q -p no:cacheprovider -n $(JOBS) --dist worksteal $(PYTHON_TESTS)

# Calls the library from several threads, under ThreadSanitizer.
test-threads:
	@$(MAKE) configure BUILD=build-threads CMAKE_FLAGS=-DSW_SANITIZE_THREADS=ON
	@cmake --build build-threads --parallel $(JOBS) --target test_threads
	build-threads/tests/test_threads

# Needs 5 GB of memory.
test-large: configure-mpi $(VENV)/installed
	@cmake --build $(BUILD) --parallel $(JOBS) --target mpi_plugin moves
	SW_BUILD=$(BUILD) SW_LARGE=1 $(VENV)/bin/pytest -q -p no:cacheprovider \
	    tests/python/test_collectives.py

# Needs root, to make two network namespaces.
test-network: configure-mpi $(VENV)/installed
	@scripts/install-packages network
	@cmake --build $(BUILD) --parallel $(JOBS) --target command
	SW_BUILD=$(BUILD) $(VENV)/bin/python tests/python/network_check.py

# Compiles about 2,600 small models. ONLY=REGEX picks some by name.
test-conformance: all $(VENV)/installed
	@scripts/install-packages conformance
	SW_BUILD=$(BUILD) $(VENV)/bin/python tests/python/conformance_check.py '$(ONLY)'

# Fetches four models, of 760 MB in all, from the Hugging Face hub, and exports three with PyTorch.
test-downloads: configure-mpi $(VENV)/installed
	@cmake --build $(BUILD) --parallel $(JOBS) --target command
	$(VENV)/bin/pip install --quiet --disable-pip-version-check huggingface-hub==2.8.0 \
	    torch==2.16.0 torchvision==0.29.2 timm==1.0.32 transformers==5.27.1 onnxscript==0.7.2
	SW_BUILD=$(BUILD) $(VENV)/bin/pytest -q -p no:cacheprovider tests/python/downloads_check.py

# Installs PyTorch, JAX and the package in build/frameworks, which takes 6 GB.
test-frameworks:
	SW_BUILD=$(BUILD) scripts/test-frameworks

# The lines that `make test` runs. Open build-coverage/html/index.html.
coverage: $(VENV)/installed
	$(VENV)/bin/pip install --quiet --disable-pip-version-check gcovr==8.9
	@mkdir -p build-coverage/html && find build-coverage -name '*.gcda' -delete
	$(MAKE) test BUILD=build-coverage CMAKE_FLAGS=-DSW_COVERAGE=ON
	$(VENV)/bin/gcovr build-coverage --filter src/ --gcov-ignore-parse-errors all --print-summary \
	    --merge-mode-functions merge-use-line-min --html-details build-coverage/html/index.html

# Random graphs under random plans, against the unsplit graph.
soak: configure
	@cmake --build $(BUILD) --parallel $(JOBS) --target soak
	$(BUILD)/tests/soak 10000 0

# Plants faults in a copy of the source, for `verify` to catch. Example: make mutants ONLY=--large
mutants: configure $(VENV)/installed
	$(VENV)/bin/python tests/python/mutants_check.py $(ONLY)

# Plans 10,000 damaged copies of the tiny models, each within 4 GB and 10 s.
test-damaged: all $(VENV)/installed
	SW_BUILD=$(BUILD) $(VENV)/bin/python tests/python/damage_check.py

# Ten minutes for each parser. Example: make fuzz FUZZ_SECONDS=30 ONLY='plan cluster'
fuzz: $(VENV)/installed
	PYTHON=$(VENV)/bin/python scripts/fuzz $(or $(FUZZ_SECONDS),600) $(ONLY)

demo: all
	$(BUILD)/shardwright plan examples/llama-3-8b.onnx.gz --cluster h100:8 \
	    --dim batch=8 --dim sequence=4096 --dtype bf16 --train -o $(BUILD)/demo-plan.json
	$(BUILD)/shardwright verify examples/llama-3-8b.onnx.gz --plan $(BUILD)/demo-plan.json

bench: bench-kernels $(VENV)/installed
	SW_BUILD=$(BUILD) $(VENV)/bin/python bench/plan.py
	SW_BUILD=$(BUILD) $(VENV)/bin/python bench/verify.py
	SW_BUILD=$(BUILD) $(VENV)/bin/python bench/serving.py
	@cmake --build $(BUILD) --target bench_fuse && $(BUILD)/bench_fuse
	@cmake --build $(BUILD) --target bench_routines
	$(BUILD)/bench_routines

# Installs ONNX Runtime, JAX and PyTorch in build/peers, which takes 5 GB.
# Example: make bench-kernels ONLY='--rows gelu bert --threads 1'
bench-kernels: configure-mpi build/peers/installed
	@cmake --build $(BUILD) --parallel $(JOBS) --target command
	SW_BUILD=$(BUILD) build/peers/bin/python bench/kernels.py $(ONLY)

build/peers/installed: bench/requirements.txt
	@scripts/install-packages python
	python3 -m venv --clear build/peers
	build/peers/bin/pip install --quiet --disable-pip-version-check -r $<
	@touch $@

bench-published: all $(VENV)/installed
	SW_BUILD=$(BUILD) $(VENV)/bin/python bench/published.py

# Needs a Python that has PyTorch. Example: make gpu PYTHON=venv/bin/python ONLY='--cluster h200:8'
gpu: all
	$(or $(PYTHON),python3) bench/gpu.py $(ONLY)

bench-predict: configure-mpi $(VENV)/installed
	@cmake --build $(BUILD) --parallel $(JOBS) --target command
	SW_BUILD=$(BUILD) $(VENV)/bin/python bench/predict.py

# The library comes first, because clang-tidy reads its generated headers.
lint: configure-mpi $(VENV)/installed
	@scripts/install-packages lint
	@cmake --build $(BUILD) --parallel $(JOBS) --target shardwright
	scripts/lint check $(VENV) $(BUILD) $(JOBS)

# The operator page keeps its introduction, and ends with what `ops` prints.
docs: all
	@{ sed '/^```text$$/q' docs/reference/operators.md && $(BUILD)/shardwright ops && echo '```'; } >$(BUILD)/operators.md
	@mv $(BUILD)/operators.md docs/reference/operators.md

format: $(VENV)/installed
	@scripts/install-packages lint
	scripts/lint format $(VENV)

clean:
	rm -rf build build-*/

$(VENV)/installed: scripts/requirements.txt
	@scripts/install-packages python
	python3 -m venv --clear $(VENV)
	$(VENV)/bin/pip install --quiet --disable-pip-version-check -r $<
	@touch $@
