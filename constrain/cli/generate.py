"""`constrain generate`: documents from a model."""

import json
import os
import sys
from contextlib import AbstractContextManager, closing, nullcontext
from pathlib import Path
from typing import Annotated, Any, TextIO

from typer import Argument, Exit, Option

from constrain.cli.files import read_text
from constrain.cli.jobs import InputLine, read_jobs
from constrain.cli.options import Device, Exact, ExtraKeys, KeyOrder, Whitespace
from constrain.cli.schemas import NamedSchema, find_grammar, find_schema
from constrain.cli.terminal import CommandError, complain
from constrain.generation.outputs.results import content_of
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
    input_path: Annotated[
        Path | None, Option("--input", "-i", help="A JSON Lines file of prompts.")
    ] = None,
    output_path: Annotated[
        Path | None, Option("--output", "-o", help="Write here instead of standard output.")
    ] = None,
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
    batch_size: Annotated[int, Option(min=1, help="Lines of --input in one pass.")] = 8,
    device: Device = None,
    whitespace: Whitespace = "flexible",
    key_order: KeyOrder = "required",
    extra_keys: ExtraKeys = False,
    exact: Exact = False,
    after: Annotated[
        str | None, Option(help="Let the model reason first, up to this marker.")
    ] = None,
) -> None:
    """Print a valid document for a prompt, or a JSON line for each line of --input.

    The exit status is 1 if some line of --input failed.
    """
    compiling = {
        "whitespace": whitespace,
        "key_order": key_order,
        "extra_keys": extra_keys,
        "exact": exact,
        "after": after,
    }
    decoding = _sampling(temperature, top_p=top_p, top_k=top_k)
    decoding |= {"max_new_tokens": max_new_tokens, "num_beams": beams, "num_return_sequences": 1}
    decoding |= {"describe": show_schema, "on_limit": "accept", "on_conflict": "accept"}
    jobs = _read_jobs(prompt, _named_schema(schema, choice, regex, grammar), input_path, compiling)
    for option, source in (("--input", input_path), ("--schema", schema), ("--grammar", grammar)):
        if output_path and source and os.path.realpath(source) == os.path.realpath(output_path):
            raise CommandError(f"--output would overwrite {option}")

    from constrain.cli.writer import Writer, note_on  # It loads torch.

    writer = Writer(model, device, seed, system, raw, compiling, decoding)
    if input_path is None:
        # A failure should leave an earlier output as it is.
        [result] = writer.answer(jobs)
        document = content_of(result)
        if note := note_on(result):
            complain(note, level="note")
        with _opened(output_path) as output:
            print(document, file=output)
        return

    failures = 0
    with closing(writer.records(jobs, batch_size)) as records, _opened(output_path) as output:
        for record in records:
            note = record.pop("note", None)
            print(json.dumps(record, ensure_ascii=False), file=output, flush=True)
            if "error" in record:
                complain(f"{input_path}, line {record['line']}: {record['error']}")
                failures += 1
            elif note:
                complain(f"{input_path}, line {record['line']}: {note}", level="note")
    if failures:
        raise Exit(1)


def _opened(path: Path | None) -> AbstractContextManager[TextIO]:
    if path is None:
        return nullcontext(sys.stdout)
    return path.open("w", encoding="utf-8", errors="backslashreplace")


def _sampling(temperature: float, **cutoffs: float | None) -> dict[str, Any]:
    given = {name: value for name, value in cutoffs.items() if value is not None}
    if temperature:
        return {"do_sample": True, "temperature": temperature, **given}
    if given:
        raise CommandError("--top-p and --top-k are for sampling; set --temperature above 0")
    return {"do_sample": False}


def _named_schema(
    schema: str | None, choice: list[str] | None, regex: str | None, grammar: str | None
) -> NamedSchema | None:
    if sum(given is not None for given in (schema, choice, regex, grammar)) > 1:
        raise CommandError("give only one of --schema, --choice, --regex and --grammar")
    if grammar is not None:
        return find_grammar(grammar)
    if choice is not None:
        labels = [label.strip() for label in choice[0].split(",")] if len(choice) == 1 else choice
        return NamedSchema("--choice", Choice(labels))
    if regex is not None:
        return NamedSchema("--regex", Regex(regex))
    return None if schema is None else find_schema(schema)


def _read_jobs(
    prompt: str | None,
    named: NamedSchema | None,
    input_path: Path | None,
    compiling: dict[str, Any],
) -> list[InputLine]:
    """Find the faults of the input before the model takes its time to load."""
    if named is not None:
        named.try_out(**compiling)
    if input_path is not None and prompt is None:
        jobs = read_jobs(input_path, named)
        if all(job.error for job in jobs):
            raise CommandError(f"{input_path}, line {jobs[0].line}: {jobs[0].error}")
        return jobs
    if prompt is None or input_path is not None:
        raise CommandError("give either a prompt or --input")
    if named is None:
        raise CommandError("give a schema with --schema, or else --choice, --regex or --grammar")
    return [
        InputLine(prompt=read_text(Path("-")).strip() if prompt == "-" else prompt, schema=named)
    ]
