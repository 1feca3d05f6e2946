#!/usr/bin/env bash
# serve.sh STACK PORT [ARGUMENT...] runs a real server on the loopback and the CPU. STACK is vllm,
# sglang or llama. The first two use constrain unless BACKEND=own. Arguments go to the server.
set -euo pipefail
cd "$(dirname "$0")/../.."
stack=$1 port=$2
shift 2
model=HuggingFaceTB/SmolLM2-135M-Instruct
backend=${BACKEND:-constrain}
if [ "$backend" != constrain ] && [ "$backend" != own ]; then
  echo "BACKEND is constrain or own, not $backend" >&2
  exit 2
fi
# Without instructions for it, bfloat16 is much slower than float32.
type=$(grep -qs 'avx512_bf16\|amx_bf16' /proc/cpuinfo && echo bfloat16 || echo float32)

tests/stacks/install.sh
export PYTHONPATH=$PWD/build/stacks:$PWD/tests/stacks/stand_ins OMP_NUM_THREADS=${OMP_NUM_THREADS:-1}
export DO_NOT_TRACK=1 GLOO_SOCKET_IFNAME=lo CUDA_VISIBLE_DEVICES=''

case $stack in
vllm)
  [ "$backend" = own ] && export CONSTRAIN_VLLM=0 || export CONSTRAIN_VLLM=1
  export TRITON_INTERPRET=1 VLLM_TARGET_DEVICE=cpu VLLM_CPU_KVCACHE_SPACE=1
  export VLLM_CPU_OMP_THREADS_BIND=nobind VLLM_ENABLE_V1_MULTIPROCESSING=0
  export VLLM_NO_USAGE_STATS=1 VLLM_HOST_IP=127.0.0.1 VLLM_LOOPBACK_IP=127.0.0.1
  exec python -m vllm.entrypoints.cli.main serve $model --host 127.0.0.1 --port "$port" \
    --dtype "$type" --max-model-len 1024 --max-num-seqs 32 --enforce-eager \
    --worker-cls vllm_worker.Worker --compilation-config '{"custom_ops": ["none"]}' \
    --kernel-config '{"enable_jit_warmup": false}' \
    --enable-auto-tool-choice --tool-call-parser hermes "$@"
  ;;
sglang)
  [ "$backend" = own ] && backend=xgrammar
  # Its processes meet in a file, and not at a port on every interface.
  store=$PWD/build/stacks/store-$port
  rm -f "$store"
  export PYTHONPATH=$PYTHONPATH:$PWD/tests/stacks/stand_ins/sglang_site TORCHDYNAMO_DISABLE=1
  export SGLANG_USE_CPU_ENGINE=1 SGLANG_HOST_IP=127.0.0.1 SGLANG_NATIVE_MOVE_KV_CACHE=1
  export SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE=file://$store
  exec python -m sglang.launch_server --model-path $model --host 127.0.0.1 --port "$port" \
    --device cpu --dtype "$type" --attention-backend torch_native --context-length 1024 \
    --max-total-tokens 16384 --max-running-requests 32 --skip-server-warmup \
    --grammar-backend "$backend" --tool-call-parser hermes --reasoning-parser deepseek-v3 "$@"
  ;;
llama)
  file=build/smollm2.gguf
  if [ ! -f $file ]; then
    python -c "from tests.support.gguf_models import write_smollm2; write_smollm2('$file.part')"
    mv $file.part $file
  fi
  exec llama-server --model $file --alias $model --host 127.0.0.1 --port "$port" \
    --threads "$OMP_NUM_THREADS" --parallel 24 --ctx-size 24576 "$@"
  ;;
*)
  echo "STACK is vllm, sglang or llama, not $stack" >&2
  exit 2
  ;;
esac
