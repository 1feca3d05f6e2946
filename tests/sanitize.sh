#!/usr/bin/env bash
# Builds the core with GCC's "address" or "thread" sanitizer and runs the tests that stress it.
set -euo pipefail
sanitizer=$1
folder=build/sanitize-$sanitizer

cmake -S . -B "$folder" -G Ninja --log-level=WARNING -DCONSTRAIN_SANITIZER="$sanitizer" \
  -DCMAKE_CXX_COMPILER=g++ -DPython_EXECUTABLE="$(command -v python)" \
  -Dnanobind_DIR="$(python -m nanobind --cmake_dir)"
cmake --build "$folder"

if [ "$sanitizer" = address ]; then
  tests=(tests/test_{masks,matcher,compile,numbers,patterns}.py -k 'not real and not in_time and not precompute')
else
  tests=(tests/test_{matcher,concurrency}.py -k 'thread or concurrency')
fi

# Python is not built with the sanitizer, so its runtime has to be loaded first, and the C++ runtime
# with it for exceptions to be intercepted. ThreadSanitizer needs addresses not to be randomised.
runtimes="$(g++ -print-file-name="lib${sanitizer:0:1}san.so") $(g++ -print-file-name=libstdc++.so)"
export ASAN_OPTIONS=detect_leaks=0 TSAN_OPTIONS="halt_on_error=1 ignore_noninstrumented_modules=1"
export OMP_NUM_THREADS=1
setarch --addr-no-randomize env LD_PRELOAD="$runtimes" "$(command -v python)" - \
  "$folder"/_native*.so --quiet --capture=sys "${tests[@]}" <<'PYTHON'
import importlib.util
import sys

import pytest


class SanitizedCore:
    """Finds the sanitized core before the installed one."""

    @staticmethod
    def find_spec(name, *_):
        if name == "constrain.core._native":
            return importlib.util.spec_from_file_location(name, sys.argv[1])


sys.meta_path.insert(0, SanitizedCore)
status = pytest.main(sys.argv[2:])
assert "sanitize" in sys.modules["constrain.core._native"].__file__
sys.exit(status)
PYTHON
