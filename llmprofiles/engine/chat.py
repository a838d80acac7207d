"""Chat messages to prompt text, through a template that runs in a sandbox."""

import ctypes
import datetime
import functools
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NoReturn

import jinja2
import jinja2.ext
import jinja2.nodes
import jinja2.parser
import jinja2.sandbox

from llmprofiles.base.errors import ConfigError, Notice, Problem, did_you_mean, printable, quote
from llmprofiles.core.content import with_system_prompt
from llmprofiles.engine.native import lib
from llmprofiles.engine.thought_formats import FORMATS, format_in
from llmprofiles.engine.vocabulary import Vocabulary
from llmprofiles.settings.thinking import thought_of

Message = dict[str, str]

FALLBACK = "chatml"
_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
_LONGEST_PROMPT = 1 << 26
_THOUGHT_KEYS = ("reasoning_content", "reasoning", "thinking")  # Templates differ.
_SIGNS_OF_THINKING = re.compile(r"enable_thinking|reasoning_(content|effort)|\.thinking|<thinking>")
_TRIAL_CHAT = [{"role": "user", "content": "Hi"}]
_MERGED = Notice(
    "adjusted",
    "messages",
    "the chat template refuses the system message, so it is put at the start of the first turn",
)


class ChatTemplate:
    """Jinja source, or the name of one of llama.cpp's built-in templates."""

    def __init__(self, source: str, vocabulary: Vocabulary, system_prompt: str | None) -> None:
        self._source = source
        self._vocabulary = vocabulary
        self._system_prompt = system_prompt

    def check(self) -> None:
        if self._source not in _built_in_names():
            _compile(self._source)

    @property
    def has_thinking(self) -> bool:
        return _has_thinking(self._source)

    def thought_format(self) -> str | None:
        """By the template, or else by the model's tokens, since a plain template may hide it."""
        if found := _format_in(self._source):
            return found
        has_tag = len(self._vocabulary.tokenize(FORMATS["think"].closing)) == 1
        return "think" if has_tag and not self.has_thinking else None

    def owns(self, name: str) -> bool:
        """Whether the engine gives the template this name."""
        return name in self._own_variables([]) or name in _environment().globals

    def reads(self, name: str) -> bool:
        return self._source not in _built_in_names() and name in _names_in(self._source)

    def tells_apart(self, variants: Iterable[Mapping[str, Any]]) -> bool:
        """Whether these sets of variables give different prompts. To name one is not to obey it."""
        prompts = set()
        for arguments in variants:
            try:
                prompts.add(self.render(_TRIAL_CHAT, arguments, []))
            except ConfigError:
                prompts.add("")
            if len(prompts) > 1:
                return True
        return False

    def turns(self, raw: Sequence[object]) -> tuple[list[Message], Message | None]:
        """The messages to render, and a last assistant message, which starts the reply."""
        messages = read_messages(raw)
        if not any(message["content"].strip() for message in messages):
            _refuse("the prompt is empty", "give the model some text")
        if self._system_prompt:
            messages = with_system_prompt({"messages": messages}, self._system_prompt)["messages"]
        begun = len(messages) > 1 and messages[-1]["role"] == "assistant"
        return (messages[:-1], messages[-1]) if begun else (messages, None)

    def render(
        self, messages: list[Message], arguments: Mapping[str, Any], notices: list[Notice]
    ) -> str:
        """The prompt for the assistant's turn."""
        if self._source in _built_in_names():
            return _render_built_in(self._source, messages)
        try:
            return self._render_jinja(messages, arguments)
        except ConfigError as error:
            if all(message["role"] != "system" for message in messages):
                raise
            try:
                text = self._render_jinja(_without_system(messages), arguments)
            except ConfigError:
                raise error from None
        notices.append(_MERGED)
        return text

    def _own_variables(self, messages: list[Message]) -> dict[str, Any]:
        vocabulary = self._vocabulary
        return {
            "messages": messages,
            "add_generation_prompt": True,
            "bos_token": vocabulary.detokenize([vocabulary.bos]),
            "eos_token": vocabulary.detokenize([vocabulary.eos]),
        }

    def _render_jinja(self, messages: list[Message], arguments: Mapping[str, Any]) -> str:
        parts = _compile(self._source).generate({**arguments, **self._own_variables(messages)})
        text, length = [], 0
        try:
            for part in parts:
                text.append(part)
                if (length := length + len(part)) > _LONGEST_PROMPT:
                    raise OverflowError("its output is far longer than any context")
        except Exception as error:  # a template is a program, and may fail in any way
            reason = printable(str(error)[:200]) or type(error).__name__
            _refuse(f"the chat template failed: {reason}", "change the messages or chat_template")
        return "".join(text)


def read_messages(raw: Sequence[object]) -> list[Message]:
    return [_read_message(item, f"messages[{index}]") for index, item in enumerate(raw)]


def _read_message(message: object, place: str) -> Message:
    if not isinstance(message, Mapping):
        _refuse(f"{place} is {quote(message)}", "give an object with a role and content")
    role = message.get("role")
    if role in ("tool", "function") or message.get("tool_calls") or message.get("function_call"):
        _refuse(f"{place} is a tool call or result", "the embedded runner has no tools")
    if not isinstance(role, str) or role not in _ROLES:
        _refuse(f"{place} has the role {quote(role)}", "use system, user or assistant")
    content = message.get("content")
    if isinstance(content, list | tuple):
        content = "\n".join(_read_part(part, place) for part in content)
    if content is None and role == "assistant":
        content = ""
    if not isinstance(content, str):
        _refuse(f"{place} has the content {quote(content)}", "give text or a list of text parts")
    read = {"role": _ROLES[role], "content": content}
    if role != "assistant" or not (thought := thought_of(message)):
        return read
    if not isinstance(thought, str):
        _refuse(f"{place} has the reasoning {quote(thought)}", "give text")
    return read | dict.fromkeys(_THOUGHT_KEYS, thought)


def _without_system(messages: list[Message]) -> list[Message]:
    texts = [message["content"] for message in messages if message["role"] == "system"]
    others = [message for message in messages if message["role"] != "system"]
    if others and others[0]["role"] == "user":
        texts.append(others.pop(0)["content"])
    return [{"role": "user", "content": "\n\n".join(texts)}, *others]


def _read_part(part: object, place: str) -> str:
    if isinstance(part, Mapping) and part.get("type") != "text":
        message = f"{place} has a part of type {quote(part.get('type'))}"
        _refuse(message, "the embedded runner takes text only, no images, audio or files")
    if not isinstance(part, Mapping) or not isinstance(text := part.get("text"), str):
        _refuse(f"{place} has the part {quote(part)}", 'give {"type": "text", "text": "…"}')
    return text


def _refuse(message: str, hint: str) -> NoReturn:
    raise ConfigError(Problem(message, field="messages", hint=hint))


class _GenerationTag(jinja2.ext.Extension):
    """`{% generation %}` marks the assistant's text for training, and means nothing here."""

    tags = {"generation"}

    def parse(self, parser: jinja2.parser.Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


@functools.lru_cache(maxsize=4)
def _compile(source: str) -> jinja2.Template:
    if "{{" not in source:
        message = f"chat_template {quote(source)} is neither Jinja nor a built-in template"
        hint = did_you_mean(source, _built_in_names()) or f"try {quote(FALLBACK)}"
        raise ConfigError(Problem(message, field="chat_template", hint=hint))
    try:
        return _environment().from_string(source)
    except (jinja2.TemplateSyntaxError, RecursionError, SyntaxError) as error:
        line = getattr(error, "lineno", 1)
        message = f"the chat template is broken at its line {line}: {printable(str(error)[:200])}"
        hint = f"fix it, or set chat_template to a built-in one such as {quote(FALLBACK)}"
        raise ConfigError(Problem(message, field="chat_template", hint=hint)) from None


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[jinja2.ext.loopcontrols, _GenerationTag]
    )
    environment.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)
    environment.globals["raise_exception"] = _raise_exception
    environment.globals["strftime_now"] = lambda form: datetime.datetime.now().strftime(form)
    return environment


@functools.lru_cache(maxsize=4)
def _names_in(source: str) -> frozenset[str]:
    _compile(source)  # It words the error of a broken one.
    return frozenset(node.name for node in _environment().parse(source).find_all(jinja2.nodes.Name))


_format_in = functools.lru_cache(maxsize=4)(format_in)


@functools.lru_cache(maxsize=4)
def _has_thinking(source: str) -> bool:
    return bool(_format_in(source) or _SIGNS_OF_THINKING.search(source))


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


@functools.cache
def _built_in_names() -> frozenset[str]:
    names = (ctypes.c_char_p * lib.llama_chat_builtin_templates(None, 0))()
    lib.llama_chat_builtin_templates(names, len(names))
    return frozenset(name.decode() for name in names)


def _render_built_in(name: str, messages: list[Message]) -> str:
    if any("\0" in message["content"] for message in messages):
        _refuse("a message holds a NUL character", "built-in templates cannot take one")
    pairs = [(m["role"].encode(), m["content"].encode(errors="replace")) for m in messages]
    chat: Any = (lib.llama_chat_message * len(pairs))(*pairs)
    apply = functools.partial(lib.llama_chat_apply_template, name.encode(), chat, len(chat), True)
    buffer = ctypes.create_string_buffer(apply(None, 0))
    apply(buffer, len(buffer))
    return buffer.raw.decode(errors="replace")
