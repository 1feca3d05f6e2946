"""Let the model call a Python function, and then answer from its result."""

from pydantic import BaseModel
from transformers import AutoModelForCausalLM, AutoTokenizer

import constrain

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
model = AutoModelForCausalLM.from_pretrained(NAME, dtype="float32")
tokenizer = AutoTokenizer.from_pretrained(NAME)


def get_weather(city: str) -> str:
    """Tells the weather.

    Args:
        city: The name of a city.
    """
    return f"It is snowing in {city}, at -4 degrees."


class Forecast(BaseModel):
    city: str
    degrees: int


FUNCTIONS = {"get_weather": get_weather}
messages = [{"role": "user", "content": "What is the weather in Oslo?"}]

# So small a model does not know when to call a tool. With a larger one, use "auto" at every turn.
for tool_choice in ("required", "none"):
    tools = constrain.Tools(
        list(FUNCTIONS.values()), tool_choice, parallel_tool_calls=False, response_schema=Forecast
    )
    [result] = constrain.generate(model, tokenizer, messages, tools, max_new_tokens=60)
    reply = result.value
    if not reply.calls:
        print(f"Answer: {reply.value!r}")
        break

    calls = [{"name": call.name, "arguments": call.arguments} for call in reply.calls]
    tool_calls = [{"type": "function", "function": call} for call in calls]
    messages.append({"role": "assistant", "content": reply.content or "", "tool_calls": tool_calls})
    for call in reply.calls:
        print(f"Call: {call.name}({call.arguments})")
        output = FUNCTIONS[call.name](**call.arguments)
        messages.append({"role": "tool", "name": call.name, "content": output})
