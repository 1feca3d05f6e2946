#!/usr/bin/env bash
# Builds the core with GCC's "address" or "thread" sanitizer and runs the tests that stress it.
# Further arguments replace those tests.
set -euo pipefail
cd "$(dirname "$0")/../.."
sanitizer=$1
folder=build/sanitize-$sanitizer

cmake -S . -B "$folder" -G Ninja --log-level=WARNING -DCONSTRAIN_SANITIZER="$sanitizer" \
  -DCMAKE_CXX_COMPILER=g++ -DPython_EXECUTABLE="$(command -v python)" \
  -Dnanobind_DIR="$(python -m nanobind --cmake_dir)"
cmake --build "$folder"

# A sanitizer's own locks do not survive a fork among threads.
if [ $# -gt 1 ]; then
  tests=("${@:2}")
elif [ "$sanitizer" = address ]; then
  tests=(tests/*/test_{masks,grammar_masks,call_formats,framing,matcher,misuse,compile,numbers,patterns,drafter,canonical}.py
    -k 'not real and not in_time and not precompute and not fork_while and not generate and not limit_that')
else
  tests=(tests/*/test_{matcher,misuse,concurrency,grammars}.py -k '(thread or concurrency) and not fork_while')
fi

# Python is not built with the sanitizer, so its runtime has to be loaded first, and the C++ runtime
# with it for exceptions to be intercepted. ThreadSanitizer needs addresses not to be randomised.
runtimes="$(g++ -print-file-name="lib${sanitizer:0:1}san.so") $(g++ -print-file-name=libstdc++.so)"
export ASAN_OPTIONS=detect_leaks=0:malloc_context_size=8
export TSAN_OPTIONS="halt_on_error=1 ignore_noninstrumented_modules=1"
export OMP_NUM_THREADS=1
setarch --addr-no-randomize env LD_PRELOAD="$runtimes" "$(command -v python)" \
  -m tests.fuzz.with_core "$folder"/_native*.so pytest --quiet -W default --capture=sys "${tests[@]}"
