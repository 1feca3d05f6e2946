"""What a call is made of: prompts, schemas, options, and facts about the model."""
