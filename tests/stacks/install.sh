#!/usr/bin/env bash
# Installs vLLM and SGLang from their wheels into build/stacks, once.
set -euo pipefail
folder=$PWD/build/stacks
# Their own requirements bring CUDA, so these are only what the two servers import. Both accept
# this release of transformers.
packages=(
  vllm==0.36.0 sglang==1.0.1 transformers==5.19.0 compressed-tensors==0.20.1 fastapi==0.136.3
  xgrammar==0.2.9 llguidance==1.7.6 outlines_core==0.2.14 lark==1.2.2 mcp==2.4.1 mcp-types==2.4.1
  aiohappyeyeballs aiohttp aiosignal anthropic apache-tvm-ffi blake3 cachetools cbor2 cloudpickle
  cohere-melody dill distro docstring_parser einops frozenlist gguf ijson jmespath loguru
  meteorjson model-hosting-container-standards msgspec multidict orjson oss-harmony partial-json-parser
  prometheus-fastapi-instrumentator propcache psutil py-cpuinfo pybase64 pyjwt python-json-logger
  python-multipart pyzmq setproctitle sse-starlette uvloop watchfiles xxhash yarl
)

if [ "$(cat "$folder/installed" 2>/dev/null)" != "${packages[*]}" ]; then
  rm -rf "$folder"
  python -m pip install --quiet --no-deps --no-compile --only-binary :all: --target "$folder" \
    "${packages[@]}"
  echo "${packages[*]}" >"$folder/installed"
fi
