"""A client's body on its way to one of the forms, with the notices for what stays behind."""

from collections.abc import Mapping
from typing import Any

from llmprofiles.base.errors import HTTPError, Notice, quote
from llmprofiles.base.origin import Origin
from llmprofiles.core.content import Form, Json, switch, with_chosen_tool
from llmprofiles.parsing.request import check_shape
from llmprofiles.server.apis.body_parts import optional, unsupported
from llmprofiles.server.calls import Reading
from llmprofiles.settings.fields import FieldTable, fields_of
from llmprofiles.settings.scalars import is_blank

_COUNTS = {"include_usage": True}


class ClientBody:
    def __init__(self, original: Json, fields: FieldTable | None = None) -> None:
        check_shape(original)
        self.fields = fields or fields_of()
        self.original, self.body = original, original.copy()
        self.notices: list[Notice] = []
        self._ignored: set[str] = set()

    def set(self, key: str, value: Any, place: str) -> None:
        """Put what the client wrote at `place` under a `key` that the resolver reads."""
        if value is None:
            return
        if is_blank(self.body.get(key)):
            self.body[key] = value
        elif self.body[key] != value and not is_blank(value):
            message = f"{place} gives way to {key}, which the request also sets"
            self.notices.append(Notice("conflict", key, message, Origin("request", place)))

    def take_member(self, key: str, member: str) -> Any:
        """Take `member` out of the object under `key`, which goes too if that empties it."""
        rest = optional(self.body, key, dict).copy()
        found = rest.pop(member, None)
        if rest:
            self.body[key] = rest
        else:
            self.body.pop(key, None)
        return found

    def ignore(self, place: str, reason: str) -> None:
        """Of many places in one list that have the same reason, only the first is named."""
        if "[" not in place or reason not in self._ignored:
            self._ignored.add(reason)
            message = f"{quote(place)} is ignored: {reason}"
            self.notices.append(Notice("unsupported", place[:64], message))

    def settle(self, refused: Mapping[str, str], ignored: Mapping[str, str]) -> None:
        """Take out the keys of two tables, which give the reason for each."""
        for key in [key for key in self.body if key in refused or key in ignored]:
            if value := self.body.pop(key):
                if key in refused:
                    raise unsupported(key, value, refused[key])
                self.ignore(key, ignored[key])

    def set_tools(self, tools: list[Json], choice: str | Json | None) -> None:
        """Both are in a chat's shape."""
        body = self.body
        body.pop("tool_choice", None)
        if tools:
            body["tools"] = tools
            if choice:
                self.body = with_chosen_tool(body | {"tool_choice": choice})
        elif choice in (None, "auto", "none"):
            body.pop("tools", None)
            body.pop("parallel_tool_calls", None)  # OpenAI refuses it without tools.
        else:
            raise HTTPError(
                400, "tool_choice asks for a tool, but there are no tools", "tool_choice"
            )

    def reading(self, form: Form) -> Reading:
        if switch(self.body, "stream"):
            self.body["stream_options"] = _COUNTS
        else:
            self.body.pop("stream_options", None)
        return Reading(self.body, form, self.notices, self.original)
