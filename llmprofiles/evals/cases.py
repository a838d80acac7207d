"""Reads the cases of a run: a file of JSON Lines, or a single prompt."""

import hashlib
import json
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

from llmprofiles.base.errors import ConfigError, Notice, Problem, closest, quote
from llmprofiles.base.origin import Origin, Span
from llmprofiles.evals.checks import read_checks
from llmprofiles.parsing.json_file import load_json
from llmprofiles.parsing.request import user_turn
from llmprofiles.parsing.table import Table
from llmprofiles.parsing.text import MIB, Text, error_at, read_argument

MAX_PROBLEMS = 10
"""Checking a file stops once it has found this many problems."""

_MAX_FILE_BYTES = 512 * MIB
_MAX_LINE_LENGTH = 16 * MIB
_MAX_NOTICES = 10
_KEYS = ("id", "prompt", "messages", "expect")
_FORMAT_HINT = 'write each case on one line, as {"prompt": "…"}'


@dataclass(frozen=True, kw_only=True)
class Case:
    """A prompt, with the checks that a good answer to it passes."""

    id: str | int
    place: str
    """Messages name the case by this, as in `cases.jsonl:3` or `--prompt`."""
    prompt: Any
    """This is raw text or chat messages. A single prompt may also be token ids."""
    expect: dict[str, Any]


class CaseFile:
    """The cases of a run. They wait on disk, so that they take no memory while it runs.

    It may be iterated again and again, though not twice at once. Close it when done.
    """

    def __init__(self, name: str, cases: Iterable[Case]) -> None:
        self.name = name
        self.count = 0
        self.judged_count = 0
        """This many of the cases expect something."""
        self.notices: list[Notice] = []
        self._file = tempfile.TemporaryFile("w+")  # noqa: SIM115
        try:
            for case in cases:
                self._add(case)
        except BaseException:
            self.close()
            raise

    @classmethod
    def read(cls, argument: str, *, raw: bool = False) -> Self:
        """Read and check a file, where `-` is standard input. Raises `ConfigError`.

        With `raw`, a `prompt` is raw text, and otherwise it is a user's message.
        """
        origin = Origin("cli", "--cases")
        text = read_argument(argument, "file of cases", origin, limit=_MAX_FILE_BYTES)
        parser = _CaseParser(raw=raw)
        case_file = cls(text.name, parser.parse(text))
        case_file.notices += parser.notices.values()
        return case_file

    @classmethod
    def of_prompt(cls, name: str, prompt: Any) -> Self:
        """Return a file of one case, which expects nothing. `name` is where the prompt is from."""
        return cls(name, [Case(id=1, place=name, prompt=prompt, expect={})])

    def __iter__(self) -> Iterator[Case]:
        self._file.seek(0)
        for line in self._file:
            yield Case(**json.loads(line))

    def sha256(self) -> str:
        """Return a hash of the cases, which does not depend on the file's spacing or encoding."""
        digest = hashlib.sha256()
        for case in self:
            content = json.dumps([case.id, case.prompt, case.expect], sort_keys=True)
            digest.update(content.encode())
        return digest.hexdigest()

    def close(self) -> None:
        self._file.close()

    def _add(self, case: Case) -> None:
        print(json.dumps(vars(case)), file=self._file)
        self.count += 1
        if case.expect:
            self.judged_count += 1


def check_surrogates(value: object, origin: Origin) -> None:
    """Raise `ConfigError` if a JSON value holds a lone surrogate, which UTF-8 cannot encode."""
    try:
        json.dumps(value, ensure_ascii=False).encode()
    except UnicodeError:
        problem = Problem(
            message="this holds half of a surrogate pair, which is not valid text",
            origin=origin,
            hint="complete that \\u escape, or drop it",
            code="lone_surrogate",
        )
        raise ConfigError(problem) from None


class _CaseLine(Text):
    """One line as a text of its own, whose spans have the line's number in the whole file."""

    def __init__(self, name: str, content: str, number: int) -> None:
        super().__init__(name, content)
        self.number = number

    def span(self, line: int, column: int = 1, width: int = 1) -> Span:
        return Span(file=self.name, line=self.number, column=column, width=width, text=self.content)

    def looks_like_an_object(self) -> bool:
        content = self.content.strip()
        return content.startswith("{") and "}" in content

    def error(self, message: str, *, hint: str, code: str) -> ConfigError:
        """Return an error about the line as a whole."""
        return error_at(self.span(1), message, hint, code)


class _CaseParser:
    """Turns the lines of one file into cases."""

    def __init__(self, *, raw: bool) -> None:
        self.notices: dict[str, Notice] = {}
        """Each key that is ignored has one notice, however many lines hold it."""
        self._raw = raw
        self._line_of_id: dict[str | int, int] = {}

    def parse(self, text: Text) -> Iterator[Case]:
        """Yield the good cases, and then raise one `ConfigError` for all the bad lines."""
        problems: list[Problem] = []
        has_cases = False
        for line in _nonblank_lines(text):
            try:
                yield self._parse_line(line)
                has_cases = True
            except ConfigError as error:
                problems += error.problems
                is_another_format = not has_cases and not line.looks_like_an_object()
                if is_another_format or len(problems) >= MAX_PROBLEMS:
                    break
        if problems:
            raise ConfigError(*problems)
        if not has_cases:
            problem = Problem(
                message="there are no cases",
                origin=Origin("cli", text.name),
                hint=_FORMAT_HINT,
                code="no_cases",
            )
            raise ConfigError(problem)

    def _parse_line(self, line: _CaseLine) -> Case:
        table = _load_object(line)
        for key in table:
            if key not in _KEYS:
                self._note_unknown_key(table, key)
        return Case(
            id=self._read_id(table, line),
            place=f"{line.name}:{line.number}",
            prompt=self._read_prompt(table, line),
            expect=read_checks(table),
        )

    def _note_unknown_key(self, table: Table, key: str) -> None:
        """Refuse a key that looks like a typo. Any other is the user's own, and gets a notice."""
        origin = table.key_origin(key)
        intended = closest(key.lower().strip(), _KEYS, 0.8)
        if intended and intended not in table:
            problem = Problem(
                message=f"unknown key {quote(key)}",
                origin=origin,
                hint=f"did you mean {quote(intended)}?",
                code="unknown_key",
            )
            raise ConfigError(problem)
        if key not in self.notices and len(self.notices) < _MAX_NOTICES:
            self.notices[key] = Notice(
                kind="unknown_key",
                field=None,
                message=f"{quote(key)} ({origin.short}) is ignored: a case has {', '.join(_KEYS)}",
                code="unknown_key",
            )

    def _read_id(self, table: Table, line: _CaseLine) -> str | int:
        case_id: str | int | None = table.get("id")
        if case_id is None:
            case_id = line.number
            if case_id in self._line_of_id:
                message = (
                    f"this case has no id, and line {self._line_of_id[case_id]} has taken "
                    f"its line's number, {case_id}"
                )
                raise line.error(message, hint='add an "id"', code="duplicate_id")
        elif type(case_id) not in (str, int):
            message = f"id is {quote(case_id)}"
            raise _value_error(table, "id", message, hint="give text or a whole number")
        elif case_id in self._line_of_id:
            message = f"line {self._line_of_id[case_id]} has the id {quote(case_id)} too"
            hint = "give each case its own"
            raise _value_error(table, "id", message, hint=hint, code="duplicate_id")
        self._line_of_id[case_id] = line.number
        return case_id

    def _read_prompt(self, table: Table, line: _CaseLine) -> Any:
        prompt = table.get("prompt")
        if table.get("messages") is not None:
            if prompt is not None:
                message = "the case has both prompt and messages"
                raise _value_error(table, "prompt", message, hint="keep one", code="two_prompts")
            return self._read_messages(table)
        if prompt is None:
            hint = 'add "prompt" or "messages"'
            raise line.error("the case has no prompt", hint=hint, code="no_prompt")
        if not isinstance(prompt, str) or not prompt.strip():
            raise _value_error(table, "prompt", f"prompt is {quote(prompt)}", hint="give some text")
        if self._raw:
            return prompt
        return [user_turn(prompt.rstrip())]

    def _read_messages(self, table: Table) -> list[Any]:
        if self._raw:
            message = "messages need the chat template"
            hint = 'drop --raw, or give "prompt"'
            raise _value_error(table, "messages", message, hint=hint, code="raw_messages")
        messages = table["messages"]
        if isinstance(messages, list) and messages and all(map(_is_message, messages)):
            return messages
        hint = "give a list of objects with role and content"
        raise _value_error(table, "messages", f"messages is {quote(messages)}", hint=hint)


def _nonblank_lines(text: Text) -> Iterator[_CaseLine]:
    for number, content in enumerate(text.lines, start=1):
        # Files that were joined end to end have a byte order mark inside.
        content = content.removeprefix("\ufeff")
        if content.strip():
            yield _CaseLine(text.name, content, number)


def _load_object(line: _CaseLine) -> Table:
    if len(line.content) > _MAX_LINE_LENGTH:
        message = f"this line is longer than the limit of {_MAX_LINE_LENGTH // MIB} MiB"
        raise error_at(Span(file=line.name, line=line.number), message, _FORMAT_HINT, "too_large")
    if line.content.lstrip().startswith("["):
        hint = f"{_FORMAT_HINT}; jq -c '.[]' does that"
        raise line.error("this is a JSON array, not JSON Lines", hint=hint, code="json_array")
    if not line.looks_like_an_object():
        message = "this line is not a whole JSON object"
        raise line.error(message, hint=_FORMAT_HINT, code="not_json_lines")
    table: Table = load_json(line)
    check_surrogates(table, Origin.at(line.span(1)))
    return table


def _is_message(item: object) -> bool:
    if not isinstance(item, dict) or not isinstance(item.get("role"), str):
        return False
    return item["role"] == "assistant" or isinstance(item.get("content"), str | list)


def _value_error(
    table: Table, key: str, message: str, *, hint: str, code: str = "invalid"
) -> ConfigError:
    return ConfigError(Problem(message=message, origin=table.origin(key), hint=hint, code=code))
