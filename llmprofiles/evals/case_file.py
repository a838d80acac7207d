"""Reads JSON Lines of cases. All are checked first, and then kept on disk, not in memory."""

import contextlib
import hashlib
import io
import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

from llmprofiles.base.errors import ConfigError, Notice, Problem, closest, quote
from llmprofiles.base.origin import Origin, Span
from llmprofiles.evals.expectations import read_expect
from llmprofiles.parsing.json_file import load_json
from llmprofiles.parsing.table import Table
from llmprofiles.parsing.text import MIB, Text, error_at, shown_path

MOST_PROBLEMS = 10
_KEYS = ("id", "prompt", "messages", "expect")
_LONGEST_LINE = 16 * MIB
_MOST_NOTICES = 10
_SHAPE = 'write each case on one line, as {"prompt": "…"}'


class Case(NamedTuple):
    id: str | int
    line: int
    prompt: Any
    """Raw text, or messages."""
    expect: dict[str, Any]


class _Line(Text):
    def __init__(self, name: str, content: str, number: int) -> None:
        super().__init__(name, content)
        self.number = number

    def span(self, line: int, column: int = 1, width: int = 1) -> Span:
        return Span(self.name, self.number, column, width, self.content)


class CaseFile:
    """It may be iterated again and again, though not twice at once. Close it when done."""

    def __init__(self, argument: str, raw: bool = False) -> None:
        """`argument` is a path, or - for standard input. Raises `ConfigError`."""
        self.name = "<stdin>" if argument == "-" else shown_path(Path(argument))
        self.count = self.with_expect = 0
        """How many cases there are, and how many of them expect something."""
        self.notices: dict[str, Notice] = {}
        self._raw = raw
        self._lines_by_id: dict[str | int, int] = {}
        with contextlib.ExitStack() as on_failure:
            self._kept = on_failure.enter_context(tempfile.TemporaryFile())
            self._read_all(argument)
            self._lines_by_id.clear()
            on_failure.pop_all()

    def __iter__(self) -> Iterator[Case]:
        self._kept.seek(0)
        return (Case(*json.loads(line)) for line in self._kept)

    def origin(self, case: Case) -> Origin:
        return Origin("cli", f"{self.name}:{case.line}")

    def digest(self) -> str:
        """The SHA-256 of the cases, whatever the file's spacing and encoding."""
        digest = hashlib.sha256()
        for case in self:
            digest.update(json.dumps([case.id, case.prompt, case.expect], sort_keys=True).encode())
        return digest.hexdigest()

    def close(self) -> None:
        self._kept.close()

    def _read_all(self, argument: str) -> None:
        problems: list[Problem] = []
        try:
            with _opened(argument) as file:
                for line in _lines(file, self.name):
                    try:
                        self._keep(self._read(line))
                    except ConfigError as error:
                        problems += error.problems
                        # If the first line is no JSON, the file is something else altogether.
                        if len(problems) >= MOST_PROBLEMS or not (self.count or _is_object(line)):
                            break
        except OSError as error:
            message = f"cannot read the cases in {self.name}: {error.strerror}"
            hint = "give the path of a file that you can read"
            raise ConfigError(Problem(message, Origin("cli", "--cases"), hint=hint)) from None
        if problems:
            raise ConfigError(*problems)
        if not self.count:
            raise ConfigError(Problem("there are no cases", Origin("cli", self.name), hint=_SHAPE))

    def _keep(self, case: Case) -> None:
        self._kept.write(json.dumps(case).encode() + b"\n")
        self.count += 1
        self.with_expect += bool(case.expect)

    def _read(self, line: _Line) -> Case:
        if line.content.lstrip().startswith("["):
            hint = f"{_SHAPE}; jq -c '.[]' does that"
            raise error_at(line.span(1), "this is a JSON array, not JSON Lines", hint)
        if not _is_object(line):
            raise error_at(line.span(1), "this line is not a whole JSON object", _SHAPE)
        table: Table = load_json(line)
        check_is_text(table, Origin.at(line.span(1)))
        for key in table:
            if key not in _KEYS:
                self._unknown(key, table)
        return Case(
            self._id(table, line), line.number, self._prompt(table, line), read_expect(table)
        )

    def _unknown(self, key: str, table: Table) -> None:
        origin = table.key_origin(key)
        if (meant := closest(key.lower().strip(), _KEYS, 0.8)) and meant not in table:
            hint = f"did you mean {quote(meant)}?"
            raise ConfigError(Problem(f"unknown key {quote(key)}", origin, hint=hint))
        if len(self.notices) < _MOST_NOTICES:
            message = f"{quote(key)} ({origin.short}) is ignored: a case has {', '.join(_KEYS)}"
            self.notices.setdefault(key, Notice("unknown_key", None, message))

    def _id(self, table: Table, line: _Line) -> str | int:
        if (given := table.get("id")) is None:
            if first := self._lines_by_id.get(line.number):
                message = f"this case's id would be its line's number, which is line {first}'s id"
                raise error_at(line.span(1), message, 'add an "id"')
            given = line.number
        if type(given) not in (str, int):
            raise _wrong(table, "id", f"id is {quote(given)}", "give text or a whole number")
        if (first := self._lines_by_id.setdefault(given, line.number)) != line.number:
            message = f"line {first} has the id {quote(given)} too"
            raise _wrong(table, "id", message, "give each case its own")
        found: str | int = given
        return found

    def _prompt(self, table: Table, line: _Line) -> Any:
        prompt, messages = table.get("prompt"), table.get("messages")
        if prompt is None and messages is None:
            raise error_at(line.span(1), "the case has no prompt", 'add "prompt" or "messages"')
        if messages is None:
            if not (isinstance(prompt, str) and prompt.strip()):
                raise _wrong(table, "prompt", f"prompt is {quote(prompt)}", "give some text")
            return prompt if self._raw else [{"role": "user", "content": prompt.rstrip()}]
        if prompt is not None:
            raise _wrong(table, "prompt", "the case has both prompt and messages", "keep one")
        if self._raw:
            hint = 'drop --raw, or give "prompt"'
            raise _wrong(table, "messages", "messages need the chat template", hint)
        if not (isinstance(messages, list) and messages and all(map(_is_message, messages))):
            hint = "give a list of objects with role and content"
            raise _wrong(table, "messages", f"messages is {quote(messages)}", hint)
        return messages


def check_is_text(value: object, origin: Origin) -> None:
    try:
        json.dumps(value, ensure_ascii=False).encode()
    except UnicodeError:
        message = "this holds half of a surrogate pair, which is no text"
        hint = "complete that \\u escape, or drop it"
        raise ConfigError(Problem(message, origin, hint=hint)) from None


def _is_object(line: Text) -> bool:
    content = line.content.strip()
    return content.startswith("{") and "}" in content


def _is_message(item: object) -> bool:
    if not (isinstance(item, dict) and isinstance(item.get("role"), str)):
        return False
    return isinstance(item.get("content"), str | list) or item["role"] == "assistant"


def _wrong(table: Table, key: str, message: str, hint: str) -> ConfigError:
    return ConfigError(Problem(message, table.origin(key), hint=hint))


@contextlib.contextmanager
def _opened(argument: str) -> Iterator[IO[str]]:
    with contextlib.ExitStack() as stack:
        source: Any = (
            sys.stdin.buffer if argument == "-" else stack.enter_context(open(argument, "rb"))
        )
        buffered = io.BufferedReader(source)
        encoding = json.detect_encoding(buffered.peek(4)[:4])
        file = io.TextIOWrapper(buffered, encoding, "surrogateescape")
        try:
            yield file
        finally:  # Standard input stays open.
            file.detach()
            buffered.detach()


def _lines(file: IO[str], name: str) -> Iterator[_Line]:
    number = 1
    try:
        while content := file.readline(_LONGEST_LINE + 1):
            if len(content) > _LONGEST_LINE:
                message = f"this line is longer than the limit of {_LONGEST_LINE // MIB} MiB"
                raise error_at(Span(name, number), message, _SHAPE, "too_large")
            content.encode()  # Bytes that were not text fail here, on their own line.
            # Files that were joined end to end have a byte order mark inside.
            if (content := content.removeprefix("\ufeff").removesuffix("\n")).strip():
                yield _Line(name, content, number)
            number += 1
    except UnicodeError:
        message = "this line holds bytes that are not valid text"
        raise error_at(Span(name, number), message, "save the file as UTF-8") from None
