#!/usr/bin/env bash
# Installs the oldest release that pyproject.toml allows of each dependency under build/, once, and
# runs the tests of what uses them. That torch is a CUDA build, of several GB.
set -euo pipefail
folder=$PWD/build/floors
floors=$(python -c '
import tomllib
with open("pyproject.toml", "rb") as file:
    print(*(one.replace(">=", "==") for one in tomllib.load(file)["project"]["dependencies"]))')

if [ "$(cat "$folder/installed" 2>/dev/null)" != "$floors" ]; then
  rm -rf "$folder"
  python -m pip install --quiet --no-compile --no-warn-conflicts --target "$folder" $floors
  echo "$floors" >"$folder/installed"
fi

tests=(compile python_types source_yaml validation masking processor generate stress)
# A plugin for pytest may belong to a newer release that these now hide.
export PYTHONPATH=$folder OMP_NUM_THREADS=1 PYTEST_DISABLE_PLUGIN_AUTOLOAD=1
python -m pytest --quiet -W default $(printf 'tests/*/test_%s.py ' "${tests[@]}") "$@"
