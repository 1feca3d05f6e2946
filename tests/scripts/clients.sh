#!/usr/bin/env bash
# Installs real clients under build/, once, and drives a real server on the loopback with each.
set -euo pipefail
folder=$PWD/build/clients
packages=(openai instructor 'pydantic-ai-slim[openai]' langchain langchain-openai openai-agents
  'smolagents[openai]')

if [ "$(cat "$folder/installed" 2>/dev/null)" != "${packages[*]}" ]; then
  python -m venv --clear "$folder"
  "$folder/bin/python" -m pip install --quiet --no-compile "${packages[@]}"
  echo "${packages[*]}" >"$folder/installed"
fi
CLIENTS_PYTHON=$folder/bin/python python -m pytest --quiet -W default -rP tests/server/test_clients.py "$@"
