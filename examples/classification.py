"""Give each text a probability for every label."""

from transformers import AutoModelForCausalLM, AutoTokenizer

import constrain

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
model = AutoModelForCausalLM.from_pretrained(NAME, dtype="float32")
tokenizer = AutoTokenizer.from_pretrained(NAME)

# A small model follows a few solved cases better than an instruction.
SOLVED = (
    "Review: I love this lamp.\nSentiment: positive\n\n"
    "Review: The handle fell off on the first day.\nSentiment: negative\n\n"
)
reviews = ["Great kettle, it boils in a minute!", "It broke within a week. Terrible."]
prompts = [f"{SOLVED}Review: {review}\nSentiment:" for review in reviews]

answers = constrain.classify(model, tokenizer, prompts, ["positive", "negative"])
for review, chances in zip(reviews, answers, strict=True):
    label = max(chances, key=chances.get)
    print(f"{label} ({chances[label]:.2f}): {review}")
