"""The parts of a request's body that are not settings."""

from typing import Any, Literal

from llmprofiles.base.errors import HTTPError, quote
from llmprofiles.settings.scalars import Invalid, read_integer

Json = dict[str, Any]

Form = Literal["chat", "text", "native"]
"""What back ends take: the body of OpenAI's chat or text completions, or llama-server's own."""

_SYSTEM_ROLES = ("system", "developer")


def switch(body: Json, key: str) -> bool:
    value = body.get(key)
    if value is None or isinstance(value, bool):
        return bool(value)
    raise HTTPError(400, f"{key} must be true or false, not {quote(value)}", key)


def choices(body: Json) -> tuple[str, int]:
    """How many replies each prompt gets, with the key that says so."""
    counts = [("n", 1)]
    for key in ("n", "n_cmpl"):
        if body.get(key) is not None:
            try:
                counts.append((key, read_integer(body[key])))
            except Invalid as error:
                raise HTTPError(400, f"{key} {error.reason}", key) from None
            if counts[-1][1] < 1:
                raise HTTPError(400, f"{key} must be 1 or more, not {quote(body[key])}", key)
    return max(counts, key=lambda pair: pair[1])


def prompts(prompt: Any) -> list[Any]:
    """The separate prompts in `prompt`. Token ids, with or without text among them, are one."""
    if not isinstance(prompt, list) or not prompt:
        return [prompt]
    kinds = set(map(type, prompt))
    return [prompt] if int in kinds and kinds <= {int, str} else prompt


def messages_of(body: Json) -> list[dict[str, Any]]:
    found = body.get("messages")
    if not isinstance(found, list) or not found or not all(isinstance(m, dict) for m in found):
        message = f"messages must be a list of objects with role and content, not {quote(found)}"
        raise HTTPError(400, message, "messages")
    return found


def tools_key(body: Json) -> str | None:
    """The key that gives the model tools, if it may use any."""
    for key, choice in (("tools", "tool_choice"), ("functions", "function_call")):
        if body.get(key) and body.get(choice) != "none":
            return key
    return None


def with_chosen_tool(body: Json) -> Json:
    """A `tool_choice` that names a function as `required`, with that function as the only tool.

    It means the same, and llama-server and Ollama skip a name.
    """
    choice, tools = body.get("tool_choice"), body.get("tools")
    if not tools or choice in (None, "auto", "none", "required"):
        return body
    if (name := _function_name(choice)) is None:
        message = f"tool_choice must be auto, none, required or a function, not {quote(choice)}"
        raise HTTPError(400, message, "tool_choice")
    chosen = [t for t in tools if _function_name(t) == name] if isinstance(tools, list) else []
    if not chosen:
        raise HTTPError(
            400, f"tool_choice names {quote(name)}, which is not in tools", "tool_choice"
        )
    return body | {"tools": chosen, "tool_choice": "required", "parallel_tool_calls": False}


def _function_name(tool: object) -> object:
    function = tool.get("function") if isinstance(tool, dict) else None
    return function.get("name") if isinstance(function, dict) else None


def with_system_prompt(body: Json, system: str) -> Json:
    """Put `system` first in a chat that has no system message, or only empty ones."""
    messages = messages_of(body)
    if has_system_text(messages):
        return body
    turns = [message for message in messages if message.get("role") not in _SYSTEM_ROLES]
    return body | {"messages": [{"role": "system", "content": system}, *turns]}


def has_system_text(messages: object) -> bool:
    """Tell whether a chat brings instructions of its own."""
    if not isinstance(messages, list):
        return False
    return any(
        message.get("role") in _SYSTEM_ROLES and has_text(message.get("content"))
        for message in messages
        if isinstance(message, dict)
    )


def has_text(content: object) -> bool:
    """Tell whether a message's content, as text or as a list of parts, is more than spaces."""
    if isinstance(content, list):
        return any(map(has_text, content))
    if isinstance(content, dict):
        return has_text(content.get("text"))
    return isinstance(content, str) and bool(content.strip())
