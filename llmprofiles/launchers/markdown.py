"""The commands in the code blocks of a README, as one who follows it would run them."""

import re
from collections.abc import Iterator

from llmprofiles.base.errors import ConfigError
from llmprofiles.launchers.scripts.lexer import ShellSyntax, tokens_within
from llmprofiles.launchers.scripts.script import Script
from llmprofiles.launchers.starts import Start
from llmprofiles.parsing.table import too_many
from llmprofiles.parsing.text import Text
from llmprofiles.parsing.words import Word
from llmprofiles.settings.value_types import MAX_VALUES
from llmprofiles.tools.common.file_names import MARKDOWN
from llmprofiles.tools.common.source import Source

_FENCE = re.compile(r"^[ \t]*+(?:```|~~~)[^\n`]*+\n.", re.MULTILINE)
_PROMPT = re.compile(r"^[ \t]*+(?:\$|PS>) ", re.MULTILINE)
_HOLDS_A_COMMAND = re.compile(r"(?:llama-(?:server|cli)\S{0,99}+|(?:llama|vllm) serve) +[-\\]")
_SYNTAXES: dict[str, ShellSyntax] = {
    **dict.fromkeys(("", "sh", "bash", "zsh", "shell", "console", "shell-session"), "posix"),
    **dict.fromkeys(("text", "txt", "plaintext", "fish"), "posix"),
    **dict.fromkeys(("bat", "batch", "cmd"), "batch"),
    **dict.fromkeys(("powershell", "pwsh", "ps1", "ps"), "powershell"),
}


def detect(source: Source) -> bool:
    is_a_script = source.is_named(".sh", ".bat", ".cmd", ".ps1") or source.text.content[:2] == "#!"
    is_fenced = not is_a_script and _FENCE.search(source.text.content)
    return source.is_named(*MARKDOWN) or bool(is_fenced)


def starts(source: Source) -> Iterator[Start]:
    script, count = Script(source.text), 0
    for block, syntax in _blocks(source.text):
        try:
            tokens = tokens_within(source.text, block, syntax)
        except ConfigError as error:
            if _HOLDS_A_COMMAND.search(block.text) or error.problems[0].code == "too_large":
                raise
            continue  # Output, or prose.
        if (count := count + len(tokens) + 1) > MAX_VALUES:
            raise too_many(block.span)
        script.read(tokens, syntax)
    yield from map(Start, script.commands())


def _blocks(text: Text) -> Iterator[tuple[Word, ShellSyntax]]:
    from markdown_it import MarkdownIt  # Slow to load, and few files need it.

    if len(text.lines) > MAX_VALUES:
        raise too_many(text.span(MAX_VALUES))
    for token in MarkdownIt("commonmark", {"html": False}).disable("inline").parse(text.content):
        syntax = _SYNTAXES.get(token.info.strip().partition(" ")[0].lower())
        if token.type in ("fence", "code_block") and token.map and syntax:
            start = text.span(token.map[0] + 1 + (token.type == "fence"))
            yield Word(_PROMPT.sub("", token.content), start), syntax
