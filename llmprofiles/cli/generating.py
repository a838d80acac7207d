"""What the commands that run a model share: the model, and its text."""

import contextlib
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from llmprofiles import engine
from llmprofiles.base.errors import ConfigError, Notice, Problem, printable
from llmprofiles.base.origin import Origin
from llmprofiles.cli.inputs import Inputs
from llmprofiles.cli.output import print_notices, wants_colour
from llmprofiles.cli.prompts import GivenPrompt
from llmprofiles.core.resolution import Resolution
from llmprofiles.models.store import find_model
from llmprofiles.resolver import Resolver
from llmprofiles.settings.fields import FIXED_AT_LOAD, flag_of
from llmprofiles.settings.model_ref import ModelRef

if TYPE_CHECKING:
    from llmprofiles.engine import Generation, Runner

# Controls and direction overrides. Joiners and odd spaces stay: scripts and emoji need them.
_OBEYED = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def fetch_and_resolve(inputs: Inputs, request: Any = None) -> Resolver:
    """The resolver, with its model at hand. Bad settings fail before any download."""
    resolver = inputs.resolver()
    resolution = resolver.resolve(request)
    engine.Runner  # noqa: B018  # Without the [run] extra, say so before anything else.
    from llmprofiles.models.fetch import fetch_model

    name = resolver.runtime.model
    was_at_hand = find_model(ModelRef.of(name), resolver.runtime.cache) is not None
    fetch_model(name, origin=resolution.provenance["model"].origin, cache=resolver.runtime.cache)
    # A model that has only just arrived may bring defaults of its own.
    is_new = not was_at_hand and resolution.provenance["model"].layer != "default"
    return inputs.resolver() if is_new else resolver


def resolve_all(variants: dict[str, Inputs], request: Any) -> dict[str, Resolution]:
    check_one_model([inputs.resolver().resolve(request) for inputs in variants.values()])
    return {
        name: fetch_and_resolve(inputs, request).resolve(request)
        for name, inputs in variants.items()
    }


def check_one_model(found: Sequence[Resolution], fields: Iterable[str] = FIXED_AT_LOAD) -> None:
    for field in fields:
        if other := next((r for r in found if r.value(field) != found[0].value(field)), None):
            message = f"{field} differs between the configs, but the model is loaded once"
            hint = f"give {flag_of(field)} to set it for all of them"
            raise ConfigError(Problem(message, other.provenance[field].origin, field, hint))


@contextlib.contextmanager
def open_runner(inputs: Inputs, prompt: GivenPrompt) -> Iterator[tuple["Runner", Resolution]]:
    resolution = fetch_and_resolve(inputs, prompt.request).resolve(prompt.request)
    print_notices([*resolution.notices, *prompt.notices(resolution)])
    with engine.Runner(resolution.runtime) as runner, prompt.blamed():
        print_notices(runner.notices)
        yield runner, resolution


def harmless(text: str) -> str:
    """A model's text with everything that a terminal would obey spelt out."""
    return _OBEYED.sub(lambda found: printable(found[0]), text)


def print_stream(generation: "Generation") -> None:
    """Print text as it comes. A file or pipe gets it unchanged, but for a final newline."""
    is_terminal, is_thinking = sys.stdout.isatty(), False
    try:
        for chunk in generation:
            if chunk.reasoning:
                _print_thinking(chunk.reasoning)
                is_thinking = True
            if chunk.text and is_thinking:
                print(file=sys.stderr, flush=True)
                is_thinking = False
            print(harmless(chunk.text) if is_terminal else chunk.text, end="", flush=True)
    finally:
        if is_thinking:
            print(file=sys.stderr, flush=True)
        if generation.text and not generation.text.endswith("\n"):
            print(flush=True)


def _print_thinking(text: str) -> None:
    text = harmless(text) if sys.stderr.isatty() else text
    dimmed = click.style(text, dim=True) if wants_colour(sys.stderr) else text
    print(dimmed, end="", file=sys.stderr, flush=True)


def check_writable(path: Path | None, flag: str, what: str, mark: bytes) -> None:
    """Fail before the work is done, not after. Only an earlier `what` may be replaced.

    `mark` is a pattern that the start of such a file holds.
    """
    if path and (path.is_dir() or not path.absolute().parent.is_dir()):
        hint = "name a file in a folder that exists"
        raise ConfigError(Problem(f"cannot write {path}", Origin("cli", flag), hint=hint))
    if path and path.is_file():
        with path.open("rb") as file:
            start = file.read(1 << 16)
        if start and not re.search(mark, start):
            message, hint = (
                f"{path} exists, and is not a {what}",
                "choose another name, or delete it",
            )
            raise ConfigError(Problem(message, Origin("cli", flag), hint=hint))


def unseen_notices(generation: "Generation", when_full: str) -> Iterator[Notice]:
    """What only `--format json` would have shown."""
    config = generation.resolution.config
    if config.n_probs:
        yield Notice("no_effect", "n_probs", "n_probs shows only with --format json")
    if generation.stop_type != "limit":
        return
    if len(generation.tokens) != config.n_predict:
        message = f"the context is full, so the text is cut short; {when_full}"
        yield Notice("info", "n_ctx", message)
    elif config.json_schema is not None:
        message = f"n_predict {config.n_predict} ended the text, so the JSON may be cut short"
        yield Notice("info", "n_predict", message)
