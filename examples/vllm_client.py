"""Ask vLLM for a document: `python examples/vllm_client.py [URL]`. It needs the `openai` package.

The client is an ordinary one. Start the server with constrain as its backend:

    CONSTRAIN_VLLM=1 vllm serve HuggingFaceTB/SmolLM2-135M-Instruct

Without a GPU, `make serve-vllm PORT=8000` does that. SGLang and `constrain serve` answer it too.
"""

import json
import sys

import openai

url = sys.argv[1] if len(sys.argv) > 1 else "http://127.0.0.1:8000/v1"
client = openai.OpenAI(base_url=url, api_key="unused")

# vLLM's own backends refuse or ignore `uniqueItems`.
colours = {"enum": ["red", "green", "blue", "yellow"]}
schema = {"type": "array", "items": colours, "minItems": 2, "maxItems": 2, "uniqueItems": True}

reply = client.chat.completions.create(
    model=client.models.list().data[0].id,
    messages=[{"role": "user", "content": "List the colours of grass and the sky, as JSON."}],
    response_format={"type": "json_schema", "json_schema": {"name": "colours", "schema": schema}},
    max_tokens=30,  # The document is complete within this.
    temperature=0,
)
print(json.loads(reply.choices[0].message.content))
