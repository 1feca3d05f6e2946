#!/usr/bin/env bash
# Tests the layers for vLLM and SGLang on the CPU: first inside their parts, then in live servers.
set -euo pipefail
tests/stacks/install.sh

# Each patches torch or transformers as it is imported, so each gets a process.
export PYTHONPATH=$PWD/build/stacks CONSTRAIN_NO_SKIP=1 OMP_NUM_THREADS=1
# They also warn as they are imported, which is no error of ours.
check() { python -m pytest --quiet -W default --disable-warnings "$@"; }
check tests/stacks/test_sglang{,_calls,_families}.py
# With an empty list of devices, vLLM keeps Triton although it finds no driver.
export CUDA_VISIBLE_DEVICES='' VLLM_TARGET_DEVICE=cpu
TRITON_INTERPRET=1 check tests/stacks/test_vllm_processor.py
TRITON_INTERPRET=1 check tests/stacks/test_vllm_{plugin,calls,families}.py
check tests/stacks/test_live.py
check --capture=no tests/stacks/test_live_drafts.py
