"""The engines behind one interface, each called in the cheapest way that it offers."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np

from benchmarks.maskbench.corpus import TAG, Document, GrammarText

NAMES = ("constrain", "llguidance", "glrmask", "xgrammar", "xgrammar-dynamic")

Step = tuple[Callable[..., object], Callable[[int], bool]]  # fill a mask, and accept a token


class Refused(Exception):
    """The engine said that it cannot enforce a schema."""


class Engine(ABC):
    """Holds one grammar at a time. `fill(*fill_arguments)` writes the next mask to `mask`."""

    fill_arguments: tuple[Any, ...]
    vocabulary_seconds: float
    survives_bad_token = True  # whether `accept` may be asked about a token that is masked

    def __init__(self, tokenizer: Any) -> None:
        self.mask = np.zeros((1, (len(tokenizer) + 31) // 32), dtype=np.int32)

    @abstractmethod
    def compile(self, schema: Any) -> None:
        """Take a new schema, or raise `Refused`."""

    @abstractmethod
    def start(self, document: Document) -> Step:
        """The bound methods of a matcher at the start of the document, or raise `Refused`."""

    def last_step(self, step: Step) -> Step:
        """What takes the place of those methods for EOS."""
        return step

    @abstractmethod
    def release(self) -> None:
        """Free the grammar now, so that the next compile does not pay for that."""

    def error(self) -> str:
        """Why the matcher gave up, for an engine that records errors and does not raise them."""
        return ""

    def _build_vocabulary(self, build: Callable[[], Any]) -> Any:
        start = perf_counter()
        vocabulary = build()
        self.vocabulary_seconds = perf_counter() - start
        return vocabulary


class Constrain(Engine):
    def __init__(
        self, tokenizer: Any, *, key_order: Any = "required", spare_tokens: int | None = None
    ) -> None:
        import constrain

        super().__init__(tokenizer)
        self._library = constrain
        self._key_order = key_order
        self._spare_tokens = spare_tokens
        self._vocabulary = self._build_vocabulary(
            lambda: constrain.Vocabulary.from_tokenizer(tokenizer)
        )
        self._grammar: Any = None
        self.fill_arguments = (self.mask, 0)

    def compile(self, schema: Any) -> None:
        library, vocabulary = self._library, self._vocabulary
        try:
            if not isinstance(schema, GrammarText):
                self._grammar = library.compile(schema, vocabulary, key_order=self._key_order)
            elif schema.syntax == TAG:
                self._grammar = library.compile_structural_tag(schema.text, vocabulary)
            else:
                syntax: Any = schema.syntax
                self._grammar = library.compile_grammar(schema.text, vocabulary, syntax=syntax)
        except library.ConstrainError as error:
            raise Refused(f"{type(error).__name__}: {error}") from error

    def start(self, document: Document) -> Step:
        spare = self._spare_tokens
        limit = None if spare is None else len(document.token_ids) + spare
        try:
            matcher = self._grammar.matcher(max_tokens=limit)
        except self._library.TokenLimitTooSmall as error:
            if document.valid:
                raise Refused(f"{type(error).__name__}: {error}") from error
            # An invalid document may be shorter than every valid one.
            matcher = self._grammar.matcher(max_tokens=error.needed + spare)
        return matcher.fill_mask, matcher.accept

    def release(self) -> None:
        self._grammar = None


class LLGuidance(Engine):
    survives_bad_token = False

    def __init__(self, tokenizer: Any) -> None:
        import llguidance.hf

        super().__init__(tokenizer)
        self._matcher_type = llguidance.LLMatcher
        self._vocabulary = self._build_vocabulary(lambda: llguidance.hf.from_tokenizer(tokenizer))
        self._matcher: Any = None
        self.fill_arguments = (self.mask.ctypes.data, self.mask.nbytes)

    def compile(self, schema: Any) -> None:
        try:
            if isinstance(schema, GrammarText):
                self._grammar = self._matcher_type.grammar_from_lark(_as_lark(schema))
            else:
                self._grammar = self._matcher_type.grammar_from_json_schema(json.dumps(schema))
        except ValueError as error:
            raise Refused(str(error)) from error
        self._matcher = self._matcher_type(self._vocabulary, self._grammar, log_level=0)
        if self._matcher.is_error():
            raise Refused(self.error())

    def start(self, document: Document) -> Step:
        # Unlike a new matcher, a reset one keeps the lexer states that it has built.
        if not self._matcher.reset():
            self._matcher = self._matcher_type(self._vocabulary, self._grammar, log_level=0)
        return self._matcher.unsafe_compute_mask_ptr, self._matcher.consume_token

    def release(self) -> None:
        self._matcher = None

    def error(self) -> str:
        return str(self._matcher.get_error())


class XGrammar(Engine):
    def __init__(self, tokenizer: Any, *, dynamic: bool) -> None:
        import tvm_ffi
        import xgrammar

        super().__init__(tokenizer)
        self._matcher_type = xgrammar.GrammarMatcher
        self._readers = {
            "gbnf": xgrammar.Grammar.from_ebnf,
            "lark": xgrammar.Grammar.from_lark,
            TAG: xgrammar.Grammar.from_structural_tag,
        }
        self._compiler = xgrammar.GrammarCompiler(
            self._build_vocabulary(lambda: xgrammar.TokenizerInfo.from_huggingface(tokenizer)),
            max_threads=1,
            cache_limit_bytes=256_000_000,
            enable_dynamic_compilation=dynamic,
        )
        self._grammar: Any = None
        self.fill_arguments = (tvm_ffi.from_dlpack(self.mask), 0)

    def compile(self, schema: Any) -> None:
        try:
            if isinstance(schema, GrammarText):
                read = self._readers[schema.syntax]
                self._grammar = self._compiler.compile_grammar(read(schema.text))
            else:
                # Strict mode bans the keys and items that a schema does not mention.
                self._grammar = self._compiler.compile_json_schema(
                    json.dumps(schema), strict_mode=False
                )
        except (RuntimeError, ValueError) as error:
            raise Refused(str(error)) from error

    def start(self, document: Document) -> Step:
        matcher = self._matcher_type(self._grammar)
        return matcher.fill_next_token_bitmask, matcher.accept_token

    def release(self) -> None:
        self._grammar = None


class GLRMask(Engine):
    """Its grammar holds no EOS, which would slow the other masks. The last step sets that bit."""

    survives_bad_token = False

    def __init__(self, tokenizer: Any) -> None:
        os.environ["RAYON_NUM_THREADS"] = os.environ["GLRMASK_COMPILE_THREADS"] = "1"
        import glrmask
        from transformers.convert_slow_tokenizer import bytes_to_unicode

        super().__init__(tokenizer)
        self._grammar_type = glrmask.Grammar
        self._eos = tokenizer.eos_token_id
        byte_of = {character: byte for byte, character in bytes_to_unicode().items()}

        def build() -> Any:
            pieces = tokenizer.backend_tokenizer.get_vocab(with_added_tokens=False)
            vocabulary = glrmask.Vocab.from_id_to_bytes(
                {token: bytes(map(byte_of.__getitem__, piece)) for piece, token in pieces.items()}
            )
            # The vocabulary's tables are built by the first grammar that needs them.
            glrmask.Grammar.from_json_schema({"type": "string"}).compile(vocabulary)
            return vocabulary

        self._vocabulary = self._build_vocabulary(build)
        self._constraint: Any = None
        self._state: Any = None
        self.fill_arguments = (self.mask[0],)

    def compile(self, schema: Any) -> None:
        try:
            if isinstance(schema, GrammarText):
                grammar = self._grammar_type.from_lark(_as_lark(schema))
            else:
                grammar = self._grammar_type.from_json_schema(json.dumps(schema))
            self._constraint = grammar.compile(self._vocabulary)
        except ValueError as error:
            raise Refused(str(error)) from error

    def start(self, document: Document) -> Step:
        self._state = self._constraint.start()
        return self._state.fill_mask, self._state.commit_token

    def last_step(self, step: Step) -> Step:
        state, words = self._state, self.mask[0].view(np.uint32).data
        word, bit = divmod(self._eos, 32)

        def fill(row: Any) -> None:
            state.fill_mask(row)
            words[word] |= state.is_accepting() << bit

        return fill, lambda _: True

    def release(self) -> None:
        self._constraint = self._state = None


def _as_lark(grammar: GrammarText) -> str:
    """llguidance reads GBNF and tags only through its converters, and GLRMask not at all."""
    from llguidance import StructTag
    from llguidance.gbnf_to_lark import gbnf_to_lark

    if grammar.syntax == TAG:
        tag = json.loads(grammar.text)
        if "structures" not in tag:
            raise Refused("it reads only the legacy form of a tag")
        [trigger] = tag["triggers"]
        tags = [
            StructTag(trigger=trigger, begin=one["begin"], grammar=one["schema"], end=one["end"])
            for one in tag["structures"]
        ]
        return StructTag.to_grammar(tags, assume_special=False)
    try:
        return gbnf_to_lark(grammar.text) if grammar.syntax == "gbnf" else grammar.text
    except Exception as error:  # It raises nothing more specific.
        raise Refused(str(error)) from error


def create(name: str, tokenizer: Any, **options: Any) -> Engine:
    """The options are constrain's."""
    if name == "constrain":
        return Constrain(tokenizer, **options)
    if name == "llguidance":
        return LLGuidance(tokenizer)
    if name == "glrmask":
        return GLRMask(tokenizer)
    return XGrammar(tokenizer, dynamic=name == "xgrammar-dynamic")
