#!/usr/bin/env bash
# Builds llama-cpp-python under build/, once, and generates with it.
set -euo pipefail
version=0.3.38
folder=$PWD/build/llama-cpp-$version
source=$folder/llama_cpp_python-$version

if [ ! -e "$folder/built" ]; then
  python -m pip install --quiet --no-deps --upgrade --target "$folder/packages" diskcache gguf
  python -m pip download --quiet --no-deps --no-build-isolation --dest "$folder" \
    "llama-cpp-python==$version"
  tar --extract --file "$source.tar.gz" --directory "$folder"
  # A pip build adds tools and libraries that the tests never load.
  # Only the CPU kernels are worth optimizing.
  echo 'add_compile_options($<$<STREQUAL:$<TARGET_PROPERTY:NAME>,ggml-cpu>:-O2>)' \
    >"$folder/optimize.cmake"
  cmake -S "$source/vendor/llama.cpp" -B "$folder/objects" -G Ninja --log-level=WARNING \
    -DBUILD_SHARED_LIBS=ON -DCMAKE_BUILD_TYPE=Release -DCMAKE_CXX_FLAGS_RELEASE=-O0 \
    -DGGML_OPENMP=OFF -DLLAMA_BUILD_{APP,COMMON,EXAMPLES,SERVER,TESTS,TOOLS}=OFF \
    -DCMAKE_PROJECT_INCLUDE="$folder/optimize.cmake"
  cmake --build "$folder/objects" --target llama
  ln --symbolic --force --no-dereference "$folder/objects/bin" "$source/llama_cpp/lib"
  ln --symbolic --force "$source/llama_cpp" "$folder/packages"
  touch "$folder/built"
fi

export PYTHONPATH=$folder/packages CONSTRAIN_NO_SKIP=1 OMP_NUM_THREADS=1
python -m pytest --quiet -W default tests/integrations/test_llama_cpp.py "$@"
