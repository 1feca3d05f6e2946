"""Use the masks in a decoding loop of your own."""

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import constrain

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
model = AutoModelForCausalLM.from_pretrained(NAME, dtype="float32")
tokenizer = AutoTokenizer.from_pretrained(NAME)

# Once for each model.
vocabulary = constrain.Vocabulary.from_tokenizer(
    tokenizer, size=model.config.vocab_size, eos=model.generation_config.eos_token_id
)
mask = constrain.allocate_mask(1, vocabulary)

# Once for each schema.
colours = {"enum": ["red", "green", "blue", "yellow"]}
schema = {"type": "array", "items": colours, "maxItems": 2, "uniqueItems": True}
grammar = constrain.compile(schema, vocabulary)

# Once for each request.
matcher = grammar.matcher(max_tokens=30)
messages = [{"role": "user", "content": "List the colours of grass and the sky, as a JSON array."}]
prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)
tokens = []

with torch.inference_mode():
    while not matcher.is_terminated:
        # A real loop would keep the model's cache. The matcher is the same either way.
        logits = model(torch.tensor([prompt["input_ids"] + tokens])).logits[:, -1]
        matcher.fill_mask(mask, 0)
        constrain.apply_mask(logits, mask)
        tokens.append(int(logits.argmax()))
        matcher.accept(tokens[-1])

print(grammar.validate(vocabulary.decode(tokens)))
