"""READMEs: the commands in their code blocks, as someone who follows them would run them."""

import re
from collections.abc import Iterator

from llmprofiles.base.errors import ConfigError
from llmprofiles.launchers.scripts.interpreter import LEXERS, Interpreter, ShellCommand
from llmprofiles.launchers.scripts.lexer import ShellName
from llmprofiles.parsing.arguments import Word
from llmprofiles.parsing.table import too_many
from llmprofiles.parsing.text import Text
from llmprofiles.settings.value_types import MAX_VALUES
from llmprofiles.tools.common.file_names import MARKDOWN
from llmprofiles.tools.common.source import Source

_FENCE = re.compile(r"^[ \t]*+(?:```|~~~)[^\n`]*+\n.", re.MULTILINE)
_PROMPT = re.compile(r"^[ \t]*+(?:\$|PS>) ", re.MULTILINE)
_SERVER_COMMAND = re.compile(r"(?:llama-(?:server|cli)\S{0,99}+|(?:llama|vllm) serve) +[-\\]")
_SHELL_OF_LANGUAGE: dict[str, ShellName] = {
    **dict.fromkeys(("sh", "bash", "zsh", "fish", "shell", "console", "shell-session"), "sh"),
    **dict.fromkeys(("", "text", "txt", "plaintext"), "sh"),
    **dict.fromkeys(("bat", "batch", "cmd"), "cmd"),
    **dict.fromkeys(("powershell", "pwsh", "ps1", "ps"), "powershell"),
}


def detect(source: Source) -> bool:
    """Tell whether `source` is Markdown, by its name or by a code fence."""
    if source.is_named(*MARKDOWN):
        return True
    if source.is_named(".sh", ".bat", ".cmd", ".ps1") or source.text.content.startswith("#!"):
        return False
    return _FENCE.search(source.text.content) is not None


def read_commands(source: Source) -> list[ShellCommand]:
    """Return the commands of all the code blocks, which are read as one script."""
    interpreter = Interpreter(source.text)
    token_count = 0
    for block, shell in _code_blocks(source.text):
        try:
            tokens = LEXERS[shell].tokenize_word(source.text, block)
        except ConfigError as error:
            if _SERVER_COMMAND.search(block.text) or error.problems[0].code == "too_large":
                raise
            continue  # The block holds a program's output, or prose.
        token_count += len(tokens) + 1
        if token_count > MAX_VALUES:
            raise too_many(block.span)
        interpreter.follow_script(tokens, shell)
    return interpreter.commands()


def _code_blocks(text: Text) -> Iterator[tuple[Word, ShellName]]:
    """Yield each block that may hold commands, without its prompts, and its shell."""
    from markdown_it import MarkdownIt  # It is slow to load, and few files need it.

    if len(text.lines) > MAX_VALUES:
        raise too_many(text.span(MAX_VALUES))
    parser = MarkdownIt("commonmark", {"html": False}).disable("inline")
    for block in parser.parse(text.content):
        if block.type not in ("fence", "code_block") or not block.map:
            continue
        language = block.info.strip().partition(" ")[0].lower()
        if language not in _SHELL_OF_LANGUAGE:
            continue
        first_line = block.map[0] + 1  # The parser counts lines from 0.
        if block.type == "fence":
            first_line += 1
        script = Word(marked=_PROMPT.sub("", block.content), span=text.span(first_line))
        yield script, _SHELL_OF_LANGUAGE[language]
