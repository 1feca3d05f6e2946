"""What `make demo` runs: `python examples/demo.py [MODEL]`."""

import sys
from typing import Literal

from pydantic import BaseModel

import constrain

NAME = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "Anna is 34 years old and lives in Oslo. Give her name, age and city as JSON."
# Below about this size, models get simple facts wrong however valid their output is.
FEW_PARAMETERS = 1_000_000_000


class Person(BaseModel):
    name: str
    age: int
    city: Literal["Bergen", "Oslo", "Tromsø"]


print(f"Loading {NAME}. The first run downloads it.", flush=True)
from transformers import AutoModelForCausalLM, AutoTokenizer  # noqa: E402  (it takes seconds)

model = AutoModelForCausalLM.from_pretrained(NAME, dtype="float32")
tokenizer = AutoTokenizer.from_pretrained(NAME)

print(f"\nPrompt: {PROMPT}", flush=True)
messages = [{"role": "user", "content": PROMPT}]
with constrain.Engine(model, tokenizer) as engine:
    [result] = engine.generate(messages, Person, max_new_tokens=60)
print(f"Answer: {result.value!r}")
for pointer, probability in result.confidence.items():
    print(f"  the model gave {pointer} a probability of {probability:.2f}")

if (parameters := model.num_parameters()) < FEW_PARAMETERS:
    print(
        f"\nThis model has only {parameters / 1e6:.0f} million parameters. Its answers are always "
        "valid,\nbut too often wrong to be trusted. `make demo MODEL=name` runs a larger one."
    )
