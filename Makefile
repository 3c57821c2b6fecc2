# Each target makes its own virtual environment. All that a machine needs is Python 3.10+ and a C++17 compiler.
PYTHON ?= python3
SOURCES := pyproject.toml CMakeLists.txt $(wildcard native/*.* native/python/*.*)
CLANG ?= clang++
NATIVE_TESTS := $(patsubst %,tests/test_%.py,audio batch decoders example fuzz_targets layout requests tfrecord_writing)
MAKEFLAGS += --jobs=2
# Modules are compiled when first imported, since most of those installed never are.
unexport PYTHONDONTWRITEBYTECODE
export TF_CPP_MIN_LOG_LEVEL ?= 2

.PHONY: demo test test-python test-estimator lint sanitize docs dist format fuzz bench load
.PRECIOUS: .venv-%/installed

demo: .venv-demo/installed
	.venv-demo/bin/python examples/demo.py

# The sanitizers are loaded into Python with LD_PRELOAD, which is for Linux.
test: lint docs $(if $(filter Linux,$(shell uname)),sanitize) test-estimator test-python

test-python: .venv-test/installed
	.venv-test/bin/pytest --numprocesses 2 --dist worksteal

test-estimator: .venv-estimator/installed
	@if .venv-estimator/bin/python -c 'import sys; sys.exit(sys.version_info >= (3, 12))'; \
	then .venv-estimator/bin/pytest tests/test_estimator.py; \
	else echo "The Estimator test is skipped: TensorFlow 2.15 needs Python 3.11 or older."; fi

lint: .venv-test/installed
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/clang-format --dry-run --Werror $(filter native/%,$(SOURCES)) fuzz/native/*
	.venv-test/bin/mypy
	.venv-test/bin/lint-imports

docs: .venv-test/installed
	.venv-test/bin/mkdocs build --strict --quiet

# A source archive, and a wheel that is built from it.
dist:
	$(PYTHON) -m venv .venv-dist
	.venv-dist/bin/pip install --quiet build
	.venv-dist/bin/python -m build

# The tests of the native code, on a copy of the package that is built with ASan and UBSan. -S hides the usual copy.
sanitize: .venv-test/installed
	.venv-test/bin/pip install --quiet --upgrade --no-deps --target build/sanitized . \
		--config-settings build-dir=build/sanitize --config-settings cmake.define.FEEDLINE_SANITIZE=ON
	ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
	LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
	PYTHONPATH="$(CURDIR)/build/sanitized:$$(echo $(CURDIR)/.venv-test/lib/*/site-packages)" \
	.venv-test/bin/python -S -m pytest --capture=sys $(NATIVE_TESTS)

fuzz: .venv-fuzz/installed
	.venv-fuzz/bin/cmake -S . -B build/fuzz -DFEEDLINE_FUZZ=ON -DCMAKE_CXX_COMPILER=$(CLANG)
	.venv-fuzz/bin/cmake --build build/fuzz --parallel
	.venv-fuzz/bin/python -m fuzz $(ARGS)

format: .venv-test/installed
	.venv-test/bin/ruff format .
	.venv-test/bin/clang-format -i $(filter native/%,$(SOURCES)) fuzz/native/*

bench: .venv-bench/installed .venv-tfx/installed
	.venv-bench/bin/python -m benchmarks --tfx-python .venv-tfx/bin/python $(ARGS)

load: .venv-bench/installed
	.venv-bench/bin/python -m benchmarks.load

.venv-%/installed: $(SOURCES)
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/pip install --quiet "pip>=25.1"
	.venv-$*/bin/pip install --quiet --no-compile --editable . --group $* --config-settings build-dir=.venv-$*/build
	$(AFTER_$*)
	touch $@

# These two peers exist for Linux only, so the benchmark goes on without them. DALI runs on the CPU without the
# CUDA packages that it asks for, and tfx-bsl needs a TensorFlow of its own.
AFTER_bench = -.venv-bench/bin/pip install --quiet --no-deps nvidia-dali-cuda120 nvtx makefun astunparse gast

.venv-tfx/installed:
	$(PYTHON) -m venv .venv-tfx
	-.venv-tfx/bin/pip install --quiet tfx-bsl
	touch $@
