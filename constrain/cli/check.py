"""`constrain check`: how a schema or a grammar compiles, and where a document leaves it."""

from pathlib import Path
from typing import Annotated

from rich.cells import cell_len
from typer import Argument, Exit, Option

from constrain.cli.departure import Departure, find_departure
from constrain.cli.files import read_as_saved, read_text, with_plain_newlines
from constrain.cli.models import load_vocabulary
from constrain.cli.options import AllKeys, Exact, ExtraKeys, KeyOrder, Whitespace
from constrain.cli.schemas import ANY_SOURCE, NamedSchema, find_grammar, find_schema
from constrain.cli.terminal import CommandError, complain, one_line
from constrain.context_free.validation import LeftGrammar
from constrain.errors import InvalidOutput
from constrain.grammar.constraints import ContextFree, Sql
from constrain.grammar.grammar import Grammar
from constrain.schema.warning import Collected
from constrain.vocabulary import byte_vocabulary

_EXCERPT_RADIUS = 35  # So that an excerpt fits a terminal of 80 columns.


def check(
    schema: Annotated[str, Argument(help="A schema, a grammar, a database or a bundled name.")],
    document: Annotated[
        Path | None, Argument(help="A file to check, or - for standard input.")
    ] = None,
    whitespace: Whitespace = "flexible",
    key_order: KeyOrder = "required",
    extra_keys: ExtraKeys = False,
    all_keys: AllKeys = False,
    exact: Exact = False,
    as_grammar: Annotated[
        bool, Option("--grammar", help="Read a grammar, whatever the file's name.")
    ] = False,
    tokenizer: Annotated[str | None, Option(help="For a grammar that names tokens.")] = None,
    source: Annotated[Path | None, Option(help="The file that quotes come from.")] = None,
) -> None:
    """Say how exactly a schema or a grammar compiles, and where a document leaves it.

    The exit status is 1 if the document is invalid.
    """
    with Collected(pass_on=False) as of_wrappers:
        named = find_grammar(schema) if as_grammar else find_schema(schema)
    for message in of_wrappers:
        complain(f"{named.name}: {message}", level="warning")
    is_grammar = isinstance(named.document, ContextFree)
    if tokenizer and not is_grammar:
        raise CommandError("--tokenizer is for grammars")
    quoted = ANY_SOURCE if source is None else read_text(source)
    grammar = named.compile(
        load_vocabulary(tokenizer) if tokenizer else byte_vocabulary(),
        whitespace=whitespace,
        key_order=key_order,
        extra_keys=extra_keys,
        all_keys=all_keys,
        exact=exact,
        source=quoted,
    )
    if named.has_quotes and document is not None and source is None:
        raise CommandError(f"{named.name} has a quote; give the file that it is from with --source")
    count = len(of_wrappers) + len(grammar.warnings)
    warned = f" with {count} warning{'s' * (count > 1)}" if count else ""
    if grammar.narrowings:
        _say(f"{named.name}: compiles{warned}, narrowed: some valid documents are never generated")
    else:
        _say(f"{named.name}: compiles{warned or ' exactly'}")
    for narrowing in grammar.narrowings:
        _say(f"at #{narrowing.pointer}: {narrowing.reason}", indent=True)
    if document is not None and is_grammar:
        _check_text(grammar, document)
    elif document is not None and isinstance(named.document, Sql):
        _check_query(grammar, document)
    elif document is not None:
        _check_document(named, grammar, document, quoted)


def _check_query(grammar: Grammar, path: Path) -> None:
    text = read_text(path).rstrip()
    try:
        grammar.validate(text)
    except InvalidOutput as error:
        _say(f"{path}: invalid: {error}")
        raise Exit(1) from None
    departure = find_departure(grammar, text, any_whitespace=False)
    _say(f"{path}: valid" + (", but the masks would not produce it" if departure else ""))
    if departure:
        _show(departure, text)


def _check_text(grammar: Grammar, path: Path) -> None:
    """An editor may have chosen the line ends, and added the last."""
    saved = read_as_saved(path)
    plain = with_plain_newlines(saved)
    faults = []
    for text in dict.fromkeys((plain.removesuffix("\n"), plain, saved)):
        try:
            grammar.validate(text)
        except LeftGrammar as fault:
            faults.append((text.count("\n", 0, fault.offset), text, fault))
        else:
            _say(f"{path}: valid")
            return
    line, text, farthest = max(faults, key=lambda entry: entry[0])
    _say(f"{path}: invalid: {farthest}")
    _point_at(text, line + 1, farthest.offset - text.rfind("\n", 0, farthest.offset))
    raise Exit(1)


def _check_document(named: NamedSchema, grammar: Grammar, path: Path, source: str) -> None:
    text = read_text(path)
    try:
        grammar.validate(text)
    except InvalidOutput as error:
        _say(f"{path}: invalid: {error}")
        if departure := find_departure(_lenient(named, grammar, source), text, any_whitespace=True):
            _show(departure, text)
        raise Exit(1) from None
    departure = find_departure(grammar, text, any_whitespace=False)
    if departure is None:
        _say(f"{path}: valid")
        return
    beyond_whitespace = find_departure(grammar, text, any_whitespace=True)
    if beyond_whitespace is None:
        cause = "its whitespace differs"
    elif find_departure(_lenient(named, grammar, source), text, any_whitespace=True) is None:
        cause = "its key order or extra keys need --key-order any or --extra-keys"
    else:
        cause = "it spells a value in an unusual way, or lies outside a narrowing or a limit"
    _say(f"{path}: valid, but the masks would not produce it: {cause}")
    _show(beyond_whitespace or departure, text)


def _lenient(named: NamedSchema, grammar: Grammar, source: str) -> Grammar:
    """A grammar that does not stop at a matter of spelling before it reaches the real fault."""
    try:
        return named.compile(byte_vocabulary(), key_order="any", extra_keys=True, source=source)
    except CommandError:
        return grammar


def _show(departure: Departure, text: str) -> None:
    place = f"line {departure.line}, column {departure.column}"
    _say(f"{place}: found {departure.found}, expected {departure.expected}", indent=True)
    _point_at(text, departure.line, departure.column)


def _point_at(text: str, line_number: int, column: int) -> None:
    line, offset = text.split("\n")[line_number - 1], column - 1
    start = max(0, offset - _EXCERPT_RADIUS)
    excerpt = "".join(
        each if each.isprintable() else " " for each in line[start : offset + _EXCERPT_RADIUS]
    )
    print(f"    {excerpt}\n    {' ' * cell_len(excerpt[: offset - start])}^")


def _say(message: str, *, indent: bool = False) -> None:
    print("  " * indent + one_line(message))
