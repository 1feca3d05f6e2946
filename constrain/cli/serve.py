"""`constrain serve`: an OpenAI-compatible server for one machine."""

import ipaddress
import logging
import signal
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from constrain.cli.files import read_text
from constrain.cli.models import load_model, vocabulary_of
from constrain.cli.options import Device, Exact, ExtraKeys, KeyOrder, Whitespace
from constrain.cli.terminal import CommandError, complain
from constrain.replies.calls.formats import FORMATS

_EXTRA_MODULES = ("fastapi", "prometheus_client", "uvicorn")
# The model gives up the GIL at each of a step's thousands of operations. At Python's usual 5 ms to
# get it back, one compile on another thread would make a step last seconds.
SWITCH_SECONDS = 1e-5


def serve(
    model: Annotated[str, Argument(help="A Hugging Face model's name or folder.")],
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free one.")] = 8000,
    api_key: Annotated[
        str | None,
        Option(envvar="CONSTRAIN_API_KEY", show_envvar=True, help="Ask clients for this key."),
    ] = None,
    model_name: Annotated[
        str | None, Option(help="The name that requests use.  [default: MODEL]")
    ] = None,
    chat_template: Annotated[
        Path | None, Option(help="A Jinja file to use in place of the tokenizer's template.")
    ] = None,
    call_format: Annotated[
        str | None,
        Option(
            help=f"How the model writes tool calls: {', '.join(FORMATS)}.  "
            "[default: read from the chat template]"
        ),
    ] = None,
    reasoning_marker: Annotated[
        str | None, Option(help="The text that ends the model's reasoning, such as </think>.")
    ] = None,
    default_max_tokens: Annotated[
        int, Option(min=1, help="The token limit of a request that gives none.")
    ] = 1024,
    batch_size: Annotated[int, Option(min=1, max=1024, help="Choices in one step.")] = 32,
    queue_size: Annotated[int, Option(min=0, help="Choices that may wait beyond those.")] = 96,
    cache_tokens: Annotated[
        int, Option(min=64, help="Tokens in the key-value cache, for all requests together.")
    ] = 16_384,
    max_body_bytes: Annotated[int, Option(min=1, help="The largest request.")] = 2_000_000,
    shutdown_seconds: Annotated[
        float, Option(min=0, max=86_400, help="How long requests may go on after a signal.")
    ] = 10,
    device: Device = None,
    whitespace: Whitespace = "flexible",
    key_order: KeyOrder = "required",
    extra_keys: ExtraKeys = False,
    exact: Exact = False,
    stall_seconds: Annotated[
        float, Option(min=0.1, help="How long a step, or a client that does not read, may take.")
    ] = 20,
    describe: Annotated[bool, Option("--describe", help="Show the model each schema.")] = False,
    forced_finish_reason: Annotated[
        Literal["length", "stop"],
        Option(help="For a valid reply in which a limit overruled the model."),
    ] = "length",
) -> None:
    """Serve a model through OpenAI's API, with every constraint enforced."""
    if not all(map(find_spec, _EXTRA_MODULES)):
        raise CommandError("serve needs an extra: pip install 'constrain-decoding[server]'")
    if "" in (api_key, reasoning_marker):
        raise CommandError("--api-key and --reasoning-marker cannot be empty")
    if call_format is not None and call_format not in FORMATS:
        raise CommandError(f"--call-format is one of {', '.join(FORMATS)}, not {call_format!r:.60}")
    template = None if chat_template is None else read_text(chat_template)

    from constrain.server import Server, Settings, bind

    settings = Settings(
        model_name=model_name or model,
        api_key=api_key,
        chat_template=template,
        call_format=call_format,
        reasoning_marker=reasoning_marker,
        default_max_tokens=default_max_tokens,
        batch_size=batch_size,
        queue_size=queue_size,
        cache_tokens=cache_tokens,
        max_body_bytes=max_body_bytes,
        shutdown_seconds=shutdown_seconds,
        whitespace=whitespace,
        key_order=key_order,
        extra_keys=extra_keys,
        exact=exact,
        stall_seconds=stall_seconds,
        describe=describe,
        forced_finish_reason=forced_finish_reason,
    )
    try:
        claimed = bind(host, port)
    except OSError as error:
        raise CommandError(f"cannot listen on {host}, port {port}: {error.strerror}") from error
    with claimed:
        address, port, *_ = claimed.getsockname()
        if api_key is None and not ipaddress.ip_address(address).is_loopback:
            complain("whoever can reach this address can use it; set --api-key", level="warning")
        url = f"http://{f'[{address}]' if ':' in address else address}:{port}/v1"
        loaded, tokenizer = load_model(model, device)
        logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
        server = Server(
            loaded,
            tokenizer,
            vocabulary_of(loaded, tokenizer),
            settings,
            on_ready=lambda: print(f"Serving {settings.model_name} at {url}", flush=True),
        )
        sys.setswitchinterval(SWITCH_SECONDS)
        # uvicorn raises a signal again once it has shut down, which would skip the clean-up.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, server.handle_exit)
        server.run([claimed])
