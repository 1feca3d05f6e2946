#!/bin/sh
# Answers each line of a JSON Lines file, and prints a line for each. A line may name its own schema.
constrain generate --model HuggingFaceTB/SmolLM2-135M-Instruct --max-new-tokens 40 \
  --schema '{"type": "object", "properties": {"name": {"type": "string"}, "age": {"type": "integer"}}, "required": ["name", "age"]}' \
  --input "$(dirname "$0")/batch_file.jsonl"
