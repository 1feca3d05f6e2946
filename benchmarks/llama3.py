"""The Llama 3 tokenizer, built from the ranks that Meta's `llama-models` package ships."""

from importlib.resources import files
from typing import Any


def llama3_tokenizer() -> Any:
    """A fast transformers tokenizer with 128,000 text tokens and 256 special ones."""
    from llama_models.llama3.tokenizer import Tokenizer  # type: ignore[import-untyped]
    from transformers import PreTrainedTokenizerFast
    from transformers.convert_slow_tokenizer import TikTokenConverter

    converter = TikTokenConverter(  # type: ignore[no-untyped-call]
        vocab_file=str(files("llama_models") / "llama3" / "tokenizer.model"),
        pattern=Tokenizer.pat_str,
        extra_special_tokens=list(Tokenizer.get_instance().special_tokens),
    )
    return PreTrainedTokenizerFast(  # type: ignore[no-untyped-call]
        tokenizer_object=converter.converted(),
        bos_token="<|begin_of_text|>",
        eos_token="<|eot_id|>",
        pad_token="<|finetune_right_pad_id|>",
    )
