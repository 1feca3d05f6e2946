#!/usr/bin/env bash
# Installs vLLM and SGLang under build/, once, and tests the two layers against them on the CPU.
set -euo pipefail
folder=$PWD/build/stacks
# Their own requirements bring CUDA, so these are only what the tested code imports. Both accept
# this release of transformers.
packages=(
  vllm==0.35.0 sglang==1.0.1 transformers==5.19.0 compressed-tensors==0.20.1 xgrammar==0.2.9
  aiohappyeyeballs aiohttp aiosignal apache-tvm-ffi blake3 cachetools cbor2 cloudpickle einops
  frozenlist gguf llguidance loguru meteorjson msgspec multidict orjson oss-harmony
  partial-json-parser propcache psutil py-cpuinfo pybase64 pyzmq uvloop xxhash yarl
)

if [ "$(cat "$folder/installed" 2>/dev/null)" != "${packages[*]}" ]; then
  rm -rf "$folder"
  python -m pip install --quiet --no-deps --no-compile --only-binary :all: --target "$folder" \
    "${packages[@]}"
  echo "${packages[*]}" >"$folder/installed"
fi

# Each patches torch or transformers as it is imported, so each gets a process.
export PYTHONPATH=$folder CONSTRAIN_NO_SKIP=1 OMP_NUM_THREADS=1
python -m pytest --quiet --disable-warnings tests/test_sglang.py "$@"
# With an empty list of devices, vLLM keeps Triton although it finds no driver.
TRITON_INTERPRET=1 CUDA_VISIBLE_DEVICES='' VLLM_TARGET_DEVICE=cpu \
  python -m pytest --quiet --disable-warnings tests/test_vllm.py "$@"
