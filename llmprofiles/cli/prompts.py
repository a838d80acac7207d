"""A command's prompt: from a file, from `--prompt`, or from `--request`."""

import contextlib
import functools
import json
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import click

from llmprofiles.base.errors import ConfigError, Notice, Problem, quote
from llmprofiles.base.origin import Origin
from llmprofiles.cli.case_options import CaseOptions
from llmprofiles.cli.inputs import Inputs
from llmprofiles.core.content import tools_key
from llmprofiles.core.resolution import Resolution
from llmprofiles.parsing.request import check_shape
from llmprofiles.parsing.text import MIB, Text, read_argument

_MAX_BYTES = 16 * MIB
_IN_A_REQUEST = ("messages", "prompt")


class GivenPrompt(NamedTuple):
    name: str
    """Where it came from."""
    prompt: Any
    """As the engine takes it."""
    request: Any
    """The body of `--request`, which may have been read from standard input."""
    raw: bool
    looks_like_cases: bool = False

    def notices(self, resolution: Resolution) -> Iterator[Notice]:
        if self.looks_like_cases:
            hint = "to run each line as a case, give it to run or compare as --cases"
            yield Notice(
                "info", None, f"all of {self.name} is taken as one prompt; {hint}", hint=hint
            )
        for field in ("system_prompt", "chat_template"):
            if self.raw and resolution.value(field):
                source = resolution.provenance[field].origin.short
                how = "on the request's prompt" if self.name == "--request" else "under --raw"
                yield Notice("no_effect", field, f"{field} ({source}) has no effect {how}")
        request = self.request or {}
        for key in _IN_A_REQUEST:
            if request.get(key) and request[key] is not self.prompt:
                message = f"{quote(key)} in --request is ignored, as the prompt is from {self.name}"
                yield Notice("conflict", key, message)
        if key_of_tools := tools_key(request):
            message = f"{quote(key_of_tools)} in --request is ignored: this engine calls no tools"
            yield Notice("unsupported", key_of_tools, message)

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        """Name its source in the engine's complaints about the prompt."""
        try:
            yield
        except ConfigError as error:
            origin = Origin("cli", self.name)
            problems = (
                problem._replace(origin=origin) if problem.field in _IN_A_REQUEST else problem
                for problem in error.problems
            )
            raise ConfigError(*problems) from None


def prompt_options(function: Callable[..., None]) -> Callable[..., None]:
    """Adds FILE, `--prompt` and `--raw`, which reach the function as one `prompt`."""

    @click.argument("file", type=click.Path(allow_dash=True, readable=False), required=False)
    @click.option("--prompt", "text", metavar="TEXT", help="The prompt, in place of a file.")
    @click.option("--raw", is_flag=True, help="Skips the model's chat template.")
    @functools.wraps(function)
    def command(inputs: Inputs, file: str | None, text: str | None, raw: bool, **rest: Any) -> None:
        function(inputs, _read(inputs, file, text, raw, rest.get("cases")), **rest)

    return command


def _read(
    inputs: Inputs, file: str | None, text: str | None, raw: bool, cases: CaseOptions | None
) -> GivenPrompt:
    if cases and (file, text) != (None, None):
        raise ConfigError(Problem("there is a prompt, and --cases too", hint="keep one"))
    if (cases.cases if cases else file) == inputs.request_argument == "-":
        message = "the prompt and --request cannot both come from standard input"
        raise ConfigError(Problem(message, hint="put one of them in a file"))
    if file is not None and text is not None:
        message = f"there are two prompts, --prompt and the file {quote(file)}"
        raise ConfigError(Problem(message, hint="keep one, and put --prompt's text in quotes"))
    if (request := inputs.request()) is not None:
        request = without_model(request)
    if cases:
        return GivenPrompt("--cases", None, request, raw)
    if file is not None:
        given = _read_file(file)
    elif text is not None:
        given = Text("--prompt", text)
    else:
        return _from_request(request, raw)
    if not given.content.strip():
        origin = Origin("cli", given.name)
        raise ConfigError(Problem("the prompt is empty", origin, hint="write some text in it"))
    # A file's last newline is the editor's.
    as_it_is = text or given.content.removesuffix("\n")
    prompt = as_it_is if raw else [user_turn(given.content.rstrip())]
    return GivenPrompt(given.name, prompt, request, raw, _starts_with_a_case(given.content))


def _starts_with_a_case(content: str) -> bool:
    try:
        first = json.loads(content.lstrip().partition("\n")[0])
    except (ValueError, RecursionError):
        return False
    return isinstance(first, dict) and not first.keys().isdisjoint(_IN_A_REQUEST)


def without_model(request: Any) -> Any:
    """Blocks go by the model that runs, whatever a request calls it."""
    check_shape(request)
    return {key: value for key, value in request.items() if key != "model"}


def user_turn(text: str) -> dict[str, str]:
    return {"role": "user", "content": text}


def _read_file(name: str) -> Text:
    try:
        return read_argument(name, "prompt", limit=_MAX_BYTES)
    except ConfigError as error:
        is_like_a_file = " " not in name and (os.sep in name or os.path.splitext(name)[1][1:])
        if name == "-" or is_like_a_file or os.path.lexists(name):
            raise
        message = f"there is no file {quote(name)}"
        raise ConfigError(Problem(message, hint="give text with --prompt")) from error


def _from_request(request: Any, raw: bool) -> GivenPrompt:
    key = next((key for key in _IN_A_REQUEST if (request or {}).get(key)), None)
    if key is None:
        hint = "give --prompt TEXT, a file, or - for standard input"
        raise ConfigError(Problem("there is no prompt", hint=hint))
    prompt, origin = request[key], Origin("cli", "--request")
    if key == "messages" and not (isinstance(prompt, list) and isinstance(prompt[0], dict)):
        message = f"messages must be a list of objects with role and content, not {quote(prompt)}"
        raise ConfigError(Problem(message, origin))
    if key == "messages" and raw:
        hint = 'drop --raw, or send "prompt"'
        raise ConfigError(Problem("messages need the chat template", origin, hint=hint))
    return GivenPrompt(origin.source, prompt, request, key == "prompt")
