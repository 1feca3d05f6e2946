#!/usr/bin/env bash
# Fuzzes with atheris under AddressSanitizer. Needs Linux on x86-64, and clang.
#
#   tests/fuzz/run.sh [SECONDS [TARGET...]]      or FUZZ_SECONDS and FUZZ_TARGETS in the environment
#
# The targets are those of targets.py. Corpora and findings are kept in build/fuzz, and
# `python -m tests.fuzz.replay TARGET FILE` shows what a finding is.
set -euo pipefail
cd "$(dirname "$0")/../.."
seconds=${1:-${FUZZ_SECONDS:-1200}}
targets=${*:2}
folder=build/fuzz

python -c 'import atheris' 2>/dev/null || [ -d "$folder/packages/atheris" ] ||
  python -m pip install --quiet --target "$folder/packages" atheris
export PYTHONPATH="$PWD/$folder/packages${PYTHONPATH:+:$PYTHONPATH}"

cmake -S . -B "$folder/core" -G Ninja --log-level=WARNING \
  -DCONSTRAIN_SANITIZER=address,fuzzer-no-link -DCMAKE_CXX_COMPILER=clang++ \
  -DPython_EXECUTABLE="$(command -v python)" -Dnanobind_DIR="$(python -m nanobind --cmake_dir)"
cmake --build "$folder/core"

# Python is not built with the sanitizer, so its runtime has to be loaded first, and the C++ runtime
# with it for exceptions to be intercepted.
runtimes="$(python -c 'import atheris; print(atheris.path())')/asan_with_fuzzer.so"
runtimes+=" $(clang++ -print-file-name=libstdc++.so)"
export ASAN_OPTIONS=detect_leaks=0:malloc_context_size=8:quarantine_size_mb=64
export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1

for target in ${targets:-${FUZZ_TARGETS:-pattern schema matcher gbnf lark machine calls}}; do
  mkdir -p "$folder/corpus/$target"
  echo "Fuzzing $target for $seconds s"
  time LD_PRELOAD="$runtimes" python -m tests.fuzz.with_core "$folder"/core/_native*.so \
    tests.fuzz.engine "$target" "$folder/corpus/$target" -artifact_prefix="$folder/$target-" \
    -max_total_time="$seconds" -max_len=512 -len_control=0 -timeout=120 -rss_limit_mb=3072 \
    -print_final_stats=1 -print_funcs=0
done
