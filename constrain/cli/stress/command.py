"""`constrain stress`: many concurrent requests, each reply judged."""

import json
from collections.abc import Mapping
from contextlib import AbstractContextManager, closing, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Exit, Option

from constrain.cli.models import choose_device, load_model, load_vocabulary, vocabulary_of
from constrain.cli.options import Device, Exact, ExtraKeys, KeyOrder, Whitespace
from constrain.cli.schemas import (
    GRAMMAR_SUFFIXES,
    NamedSchema,
    bundled_names,
    bundled_schema,
    find_grammar,
    find_schema,
    naming,
)
from constrain.cli.stress import Target, make_requests, run
from constrain.cli.stress.report import print_report
from constrain.cli.stress.summary import summarize
from constrain.cli.terminal import CommandError, progress_bar
from constrain.grammar.constraints import ContextFree
from constrain.grammar.grammar import Grammar
from constrain.schema.rewriting import standard_copy
from constrain.schema.validation import explain_invalid_schema
from constrain.vocabulary import Vocabulary, byte_vocabulary

if TYPE_CHECKING:
    from constrain.cli.stress.server import RemoteServer

_SCHEMA_SUFFIXES = (".json", ".yaml", ".yml", *GRAMMAR_SUFFIXES)


def stress(
    model: Annotated[
        str | None, Option("--model", "-m", help="A model to run here, or its name at --url.")
    ] = None,
    url: Annotated[str | None, Option(help="The base URL of an OpenAI-compatible API.")] = None,
    tokenizer: Annotated[
        str | None, Option(help="The random model's tokenizer.  [default: a small, awkward one]")
    ] = None,
    schema: Annotated[
        list[str] | None,
        Option(
            "--schema",
            "-s",
            help="A file, a folder or a bundled name; repeat for more.  [default: all bundled]",
        ),
    ] = None,
    grammar: Annotated[
        list[str] | None,
        Option("--grammar", "-g", help="A Lark or GBNF file, or a bundled name; repeat for more."),
    ] = None,
    requests: Annotated[
        int | None,
        Option("--requests", "-n", min=1, help="[default: 1000 for the random model, else 48]"),
    ] = None,
    concurrency: Annotated[
        int, Option("--concurrency", "-c", min=1, max=1024, help="Threads.")
    ] = 8,
    batch_size: Annotated[int, Option(min=1, help="Requests in a batch, without --url.")] = 4,
    max_tokens: Annotated[int, Option(min=1, help="The token limit of a request.")] = 200,
    seed: Annotated[int, Option(help="The same seed gives the same requests.")] = 0,
    field: Annotated[
        Literal["response_format", "structured_outputs", "guided_json"],
        Option(help="The field that carries the schema to --url."),
    ] = "response_format",
    api_key: Annotated[
        str | None, Option(envvar="CONSTRAIN_API_KEY", show_envvar=True, help="For --url.")
    ] = None,
    timeout: Annotated[float, Option(min=0.001, help="Seconds for a reply from --url.")] = 120,
    bad_requests: Annotated[
        float, Option(min=0, max=1, help="The share of requests to --url that follow a bad one.")
    ] = 0,
    disconnects: Annotated[
        float, Option(min=0, max=1, help="The share of requests to --url that follow a hang-up.")
    ] = 0,
    sequential: Annotated[bool, Option(help="Run the requests again, one at a time.")] = True,
    failures: Annotated[Path, Option(help="The folder for failures.")] = Path("stress-failures"),
    replay: Annotated[Path | None, Option(help="Run a saved failure again.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print the report as JSON.")] = False,
    device: Device = None,
    whitespace: Whitespace = "flexible",
    key_order: KeyOrder = "required",
    extra_keys: ExtraKeys = False,
    exact: Exact = False,
) -> None:
    """Send concurrent requests with mixed schemas, and validate every reply.

    The target is --url, or else --model, or else a model with random logits. The exit status is 1
    if any request failed.
    """
    from constrain.cli.stress.cases import load_case, save_failures

    if tokenizer and (model or url):
        raise CommandError("--tokenizer is for the random model; leave out --model and --url")
    if (bad_requests or disconnects) and url is None:
        raise CommandError("--bad-requests and --disconnects are for a server; give --url")
    schemas = _find_schemas(schema or []) if schema or not grammar else {}
    schemas |= {name: find_grammar(name) for name in grammar or ()}
    if replay is None:
        asked = make_requests(
            {name: named.document for name, named in schemas.items()},
            count=requests or (48 if model or url else 1000),
            seed=seed,
            max_tokens=max_tokens,
        )
    else:
        case = load_case(replay)
        asked, concurrency, batch_size = case.requests, case.concurrency, case.batch_size
        # A case holds its schemas, but not the files that they refer to: --schema supplies those.
        registries = {name: named.registry for name, named in schemas.items()}
        schemas = {
            each.schema_name: NamedSchema(
                each.schema_name, each.schema, registries.get(each.schema_name)
            )
            for each in asked
        }

    opened: AbstractContextManager[Target]
    disturbances: Mapping[str, int] = {}
    if url is not None:
        opened = server = _server(
            url,
            schemas,
            field,
            model=model,
            api_key=api_key,
            timeout=timeout,
            bad_requests=bad_requests,
            disconnects=disconnects,
        )
        batch_size, disturbances = 1, server.disturbances
    else:
        compiling = {
            "whitespace": whitespace,
            "key_order": key_order,
            "extra_keys": extra_keys,
            "exact": exact,
        }
        limit = min(request.max_tokens for request in asked)
        opened = _in_process(model, tokenizer, device, schemas, limit, compiling)
    with opened as target, progress_bar("Stressing", len(asked) * (1 + sequential)) as advance:
        finished = run(
            target,
            asked,
            concurrency=concurrency,
            batch_size=batch_size,
            sequential=sequential,
            registries={
                name: named.registry
                for name, named in schemas.items()
                if named.registry is not None
            },
            on_progress=advance,
        )

    target_name = (
        f"a server, with {field}"
        if url
        else model or f"random logits, {tokenizer or 'awkward'} tokens"
    )
    saved = [] if replay else save_failures(finished, failures, target=target_name)
    report = {
        "target": target_name,
        **summarize(finished),
        **disturbances,
        "saved": list(map(str, saved)),
    }
    if as_json:
        print(json.dumps(report, ensure_ascii=False, indent=2))
    else:
        print_report(report, finished)
    if finished.failed:
        raise Exit(1)


def _find_schemas(names: list[str]) -> dict[str, NamedSchema]:
    if not names:
        return {name: bundled_schema(name) for name in bundled_names()}
    schemas: dict[str, NamedSchema] = {}
    for name in names:
        inside = [name]
        if not name.lstrip().startswith("{") and Path(name).is_dir():
            paths = sorted(Path(name).iterdir())
            inside = [str(path) for path in paths if path.suffix.lower() in _SCHEMA_SUFFIXES]
            if not inside:
                raise CommandError(f"{name} holds no JSON or YAML files, and no grammars")
        schemas |= {each: find_schema(each) for each in inside}
    return schemas


def _server(
    url: str, schemas: dict[str, NamedSchema], field: str, **options: Any
) -> "RemoteServer":
    from constrain.cli.stress.server import RemoteServer, SchemaField

    for name, named in schemas.items():
        if isinstance(named.document, ContextFree):
            named.compile(byte_vocabulary())
        elif error := explain_invalid_schema(standard_copy(named.document, named.registry)[0]):
            raise CommandError(f"{name}: {error}")
    return RemoteServer(url, field=SchemaField(field), **options)


def _in_process(
    model_name: str | None,
    tokenizer_name: str | None,
    device: str | None,
    schemas: dict[str, NamedSchema],
    limit: int,
    compiling: dict[str, Any],
) -> AbstractContextManager[Target]:
    def compiled(vocabulary: Vocabulary) -> dict[str, Grammar]:
        grammars = {name: named.compile(vocabulary, **compiling) for name, named in schemas.items()}
        for name, grammar in grammars.items():
            with naming(name):
                grammar.matcher(max_tokens=limit)
        return grammars

    if model_name is not None:
        from constrain.cli.stress.local_model import LocalModel

        model, tokenizer = load_model(model_name, device)
        return closing(LocalModel(model, tokenizer, compiled(vocabulary_of(model, tokenizer))))

    from constrain.cli.stress.random_model import RandomModel, awkward_vocabulary

    vocabulary = awkward_vocabulary() if tokenizer_name is None else load_vocabulary(tokenizer_name)
    return nullcontext(RandomModel(compiled(vocabulary), device=choose_device(device)))
