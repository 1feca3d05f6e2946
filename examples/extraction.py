"""Read the facts of a text into a Pydantic model, and see which of them to trust."""

from typing import Literal

from pydantic import BaseModel, Field
from transformers import AutoModelForCausalLM, AutoTokenizer

import constrain

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
model = AutoModelForCausalLM.from_pretrained(NAME, dtype="float32")
tokenizer = AutoTokenizer.from_pretrained(NAME)


class Invoice(BaseModel):
    seller: str = Field(max_length=40)
    total: int = Field(ge=0)
    currency: Literal["USD", "EUR", "NOK"]


text = "Invoice from Nordic Paper. Total: 1452 EUR, payable within a month."
messages = [{"role": "user", "content": f"{text}\nGive the seller, total and currency as JSON."}]
[result] = constrain.generate(model, tokenizer, messages, Invoice, max_new_tokens=60)

print(repr(result.value))
print("Doubtful:", [pointer for pointer, chance in result.confidence.items() if chance < 0.5])
print("Cut short by a limit:", list(result.forced))
