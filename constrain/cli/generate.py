"""`constrain generate`: documents from a model."""

import os
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from constrain.cli.batch.jobs import Job, Jobs
from constrain.cli.batch.outputs import check_place, origin_path, writing_to
from constrain.cli.batch.rows import as_json, delimiter_of, opened_input
from constrain.cli.batch.run import run_file
from constrain.cli.batch.templates import Template
from constrain.cli.files import read_text
from constrain.cli.options import AllKeys, Device, Exact, ExtraKeys, KeyOrder, Whitespace
from constrain.cli.schemas import NamedSchema, find_database, find_grammar, find_schema
from constrain.cli.settings import Settings
from constrain.cli.terminal import CommandError, complain
from constrain.grammar.constraints import Choice, Regex


def generate(
    model: Annotated[str, Option("--model", "-m", help="A Hugging Face model's name or folder.")],
    prompt: Annotated[str | None, Argument(help="The prompt, or - for standard input.")] = None,
    schema: Annotated[
        str | None,
        Option("--schema", "-s", help="A JSON or YAML file, or a bundled schema's name."),
    ] = None,
    choice: Annotated[
        list[str] | None, Option(help="In place of a schema: a label. Repeat it, or use commas.")
    ] = None,
    regex: Annotated[
        str | None, Option(help="In place of a schema: a pattern for the whole output.")
    ] = None,
    grammar: Annotated[
        str | None,
        Option("--grammar", "-g", help="In place of a schema: a Lark or GBNF file, or its name."),
    ] = None,
    sql: Annotated[
        str | None, Option(help="In place of a schema: a SQLite file, or a .sql file of tables.")
    ] = None,
    input_path: Annotated[
        Path | None, Option("--input", "-i", help="A JSON Lines, .csv or .tsv file of rows.")
    ] = None,
    output_path: Annotated[
        Path | None, Option("--output", "-o", help="Write here instead of standard output.")
    ] = None,
    template: Annotated[
        str | None, Option("--template", "-t", help="A row's prompt, as in 'Review: {text}'.")
    ] = None,
    source: Annotated[
        str | None, Option(help="What quotes come from, as in '{text}'.  [default: the prompt]")
    ] = None,
    encoding: Annotated[str | None, Option(help="That of --input.  [default: UTF-8]")] = None,
    delimiter: Annotated[str | None, Option(help="In place of the comma in .csv files.")] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Begin --output again, and lose the rows that it has.")
    ] = False,
    confidence: Annotated[
        bool, Option("--confidence", help="Add the probability of each value.")
    ] = False,
    score: Annotated[
        bool, Option("--score", help="Score each whole label of --choice, and take the best.")
    ] = False,
    system: Annotated[str | None, Option(help="A system message for string prompts.")] = None,
    raw: Annotated[bool, Option("--raw", help="Skip the chat template.")] = False,
    show_schema: Annotated[
        bool, Option("--describe", help="Add the schema and its descriptions to the prompt.")
    ] = False,
    max_new_tokens: Annotated[int, Option(min=1, help="The document ends within this.")] = 256,
    temperature: Annotated[float, Option(min=0, help="Above 0, sample.")] = 0.0,
    top_p: Annotated[float | None, Option(min=0, max=1, help="For sampling.")] = None,
    top_k: Annotated[int | None, Option(min=0, help="For sampling.")] = None,
    beams: Annotated[int, Option(min=1, help="Above 1, use beam search.")] = 1,
    seed: Annotated[int | None, Option(min=0, max=2**32 - 1, help="For sampling.")] = None,
    batch_size: Annotated[int, Option(min=1, help="Rows of --input in one pass.")] = 8,
    device: Device = None,
    whitespace: Whitespace = "flexible",
    key_order: KeyOrder = "required",
    extra_keys: ExtraKeys = False,
    all_keys: AllKeys = False,
    exact: Exact = False,
    after: Annotated[
        str | None, Option(help="Let the model reason first, up to this marker.")
    ] = None,
    reasoning_tokens: Annotated[
        int | None, Option(min=0, help="Close a thought after so many tokens.")
    ] = None,
) -> None:
    """Print a valid document for a prompt, or a row for each row of --input.

    A run with --input and --output goes on from where it was stopped.
    The exit status is 1 if some row failed.
    """
    compiling = {
        "whitespace": whitespace,
        "key_order": key_order,
        "extra_keys": extra_keys,
        "all_keys": all_keys,
        "exact": exact,
        "after": after,
    }
    decoding = _sampling(temperature, top_p=top_p, top_k=top_k)
    decoding |= {"max_new_tokens": max_new_tokens, "num_beams": beams, "num_return_sequences": 1}
    decoding["reasoning_tokens"] = reasoning_tokens
    settings = Settings(
        model=model,
        device=device,
        slots=batch_size,
        seed=seed,
        system=system,
        raw=raw,
        describe=show_schema,
        scores=score,
        confidence=confidence,
        compiling=compiling,
        decoding=decoding,
    )
    # All that can be checked is, before the model takes its time to load.
    named = _named_schema(schema, choice, regex, grammar, sql)
    if named is not None:
        named.try_out(**compiling)
    if score and (choice is None or temperature or beams > 1 or after or reasoning_tokens):
        raise CommandError(
            "--score needs --choice, and goes with no --temperature, --beams, --after or "
            "--reasoning-tokens"
        )
    if output_path == Path("-"):
        output_path = None
    if output_path:
        check_place(output_path)
    read = {"--input": input_path, "--schema": schema, "--grammar": grammar, "--sql": sql}
    for option, path in read.items():
        if output_path and path and _is_same_file(path, output_path):
            raise CommandError(f"--output would overwrite {option}")
    if (prompt is None) == (input_path is None):
        raise CommandError("give either a prompt or --input")

    if input_path is None:
        assert prompt is not None
        if (template, encoding, delimiter) != (None, None, None):
            raise CommandError("--template, --encoding and --delimiter are for --input")
        if named is None:
            raise CommandError("give --schema, or else --choice, --regex, --grammar or --sql")
        text = read_text(Path("-")).strip() if prompt == "-" else prompt
        _answer_one(Job(prompt=text, schema=named, source=source), settings, output_path, overwrite)
        return

    delimiter = _checked_delimiter(delimiter)
    prompts = None if template is None else Template("--template", template)
    if prompts and not prompts.names:
        raise CommandError('--template needs a column in braces, as in "Review: {text}"')
    sources = None if source is None else Template("--source", source)
    written = delimiter_of(output_path, delimiter) if output_path else None
    with opened_input(input_path, encoding, delimiter) as file:
        jobs = Jobs(file, named, prompts, sources)
        if run_file(jobs, settings, output_path, written, overwrite=overwrite):
            raise Exit(1)


def _answer_one(job: Job, settings: Settings, path: Path | None, overwrite: bool) -> None:
    """A failure leaves an earlier output as it is."""
    if path and path.exists() and origin_path(path).exists() and not overwrite:
        raise CommandError(f"{path} holds the rows of a run; give another --output, or --overwrite")

    from constrain.cli.writer import Writer  # It loads torch.

    _, finding, note, document = Writer(settings, job.schema).answer(job)
    if "error" in finding:
        raise CommandError(f"{finding['error']}; the text was {as_json(finding['text'])}")
    if note:
        complain(note, level="note")
    if settings.confidence:
        document = as_json(finding)
    if path is None:
        print(document)
    else:
        with writing_to(path):
            path.write_text(f"{document}\n", encoding="utf-8", errors="backslashreplace")
        origin_path(path).unlink(missing_ok=True)


def _is_same_file(one: str | Path, other: Path) -> bool:
    return os.path.exists(one) and other.exists() and other.samefile(one)


def _checked_delimiter(given: str | None) -> str | None:
    delimiter = "\t" if given in ("tab", r"\t") else given
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise CommandError(f"--delimiter is one character, such as ';', and not {given!r}")
    return delimiter


def _sampling(temperature: float, **cutoffs: float | None) -> dict[str, Any]:
    given = {name: value for name, value in cutoffs.items() if value is not None}
    if temperature:
        return {"do_sample": True, "temperature": temperature, **given}
    if given:
        raise CommandError("--top-p and --top-k are for sampling; set --temperature above 0")
    return {"do_sample": False}


def _named_schema(
    schema: str | None,
    choice: list[str] | None,
    regex: str | None,
    grammar: str | None,
    sql: str | None,
) -> NamedSchema | None:
    if sum(given is not None for given in (schema, choice, regex, grammar, sql)) > 1:
        raise CommandError("give only one of --schema, --choice, --regex, --grammar and --sql")
    if sql is not None:
        return find_database(sql)
    if grammar is not None:
        return find_grammar(grammar)
    if choice is not None:
        labels = [label.strip() for label in choice[0].split(",")] if len(choice) == 1 else choice
        return NamedSchema("--choice", Choice(labels))
    if regex is not None:
        return NamedSchema("--regex", Regex(regex))
    return None if schema is None else find_schema(schema)
