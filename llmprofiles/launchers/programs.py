"""Which commands run llama-server or vLLM, and where the program's own arguments start."""

import re
from collections.abc import Sequence
from typing import Literal

from llmprofiles.launchers.scripts.wrappers import container_verb
from llmprofiles.launchers.starts import Start
from llmprofiles.parsing.words import Word
from llmprofiles.settings.scalars import words
from llmprofiles.tools.llama_cpp.other_flags import is_other
from llmprofiles.tools.llama_cpp.read_flags import is_flag, is_known_flag

Program = Literal["llama-server", "vllm"]
"""As their formats are called."""

_LLAMA = re.compile(
    r"(?:(?<![a-z])llama-(?:server|cli|completion)(?:[-_][\w-]{1,99}+(?:\.\d[\w-]{0,20}+){0,3})?"
    r"|\.llamafile|(?:^|[/\\])(?:server|main))(?:\.exe)?\Z",
    re.IGNORECASE,
)
_SUITE = re.compile(r"(?:^|[/\\])(llama|vllm)(?:\.exe)?\Z")
_LLAMA_IMAGE = re.compile(r"llama[.-]?cpp:(?:server|full|light)|/llama-server[:@]")
_VLLM_IMAGE = re.compile(r"(?:^|/)vllm-openai[\w-]{0,20}+(?:[:@]|\Z)")
_LLAMA_VARIABLE = re.compile(r"llama\w{0,20}(?:server|bin|exe)", re.IGNORECASE)
_OTHER_SERVERS = words("llama_cpp.server sglang.launch_server")
"""They share some flags with llama-server, but not its defaults."""
_WRAPPER = re.compile(r"\w++=|(?:exec|nohup|sudo|env|time)\Z")
_ONLY_NAME_IT = words("""
    echo printf write-host pkill pgrep killall taskkill pidof which type test [ [[ cp mv ln rm ls
    chmod cmake make git cd mkdir grep systemctl journalctl curl wget tar unzip brew winget
    write-output write-warning write-error get-process stop-process test-path tail cat install
""")
_TAKE_A_NAME = words("--name --hostname --entrypoint --target --unit")
_FULL_IMAGES_TOOLS = words("--server -s --run -r")


def program_of(start: Start) -> tuple[Program, int] | None:
    command = start.command.words
    texts = [word.text for word in command]
    if texts and texts[0].lower().lstrip("@") in _ONLY_NAME_IT:
        return None
    if not _OTHER_SERVERS.isdisjoint(texts):
        return None
    for at, text in enumerate(texts):
        suite = _SUITE.search(text)
        if suite and texts[at + 1 : at + 2] in (["serve"], ["cli"]):
            return "vllm" if suite[1] == "vllm" else "llama-server", at + 2
        if text == "vllm.entrypoints.openai.api_server":
            return "vllm", at + 1
    image = next((at for at, text in enumerate(texts) if _VLLM_IMAGE.search(text)), None)
    if image is not None and _runs_a_container(command):
        return "vllm", image + 1
    if start.image is None:
        found = _in_a_script(command, texts)
    elif _VLLM_IMAGE.search(start.image.text):
        return "vllm", 0
    elif (found := _after_the_program(command, texts)) is None:
        found = _in_a_container(start, texts)
    return None if found is None else ("llama-server", found)


def is_official(image: str) -> bool:
    """Whether its entry point is the program itself, with no settings of its own."""
    return bool(re.search(r"/gg(?:ml-org|erganov)/llama\.cpp[:@]|vllm/vllm-openai", image))


def _runs_a_container(command: Sequence[Word]) -> bool:
    return container_verb(command, ("run",)) is not None


def _in_a_script(command: Sequence[Word], texts: list[str]) -> int | None:
    if not texts:
        return None
    if is_flag(texts[0]):
        return 0
    in_container = _runs_a_container(command)
    for at, text in enumerate(texts if in_container else ()):
        if _LLAMA_IMAGE.search(text):
            return at + 1 + _names_a_tool(text, texts[at + 1 : at + 2])
    found = _after_the_program(command, texts)
    return _unnamed(command, texts, in_container) if found is None else found


def _names_a_tool(image: str, first: list[str]) -> bool:
    return any(_LLAMA.search(x) or (":full" in image and x in _FULL_IMAGES_TOOLS) for x in first)


def _after_the_program(command: Sequence[Word], texts: list[str]) -> int | None:
    # Scripts also stop, copy and watch the program. Only our flags show that it is run.
    ours = [at for at, word in enumerate(command) if is_known_flag(word.text) or not word.known]
    for at, text in enumerate(texts[: ours[-1] if ours else 0]):
        is_a_name = at > 0 and texts[at - 1] in _TAKE_A_NAME
        is_a_name |= is_flag(text) and not text.startswith("--entrypoint=")
        has_flags = is_flag(texts[at + 1]) or not command[at + 1].known
        if _LLAMA.search(text) and has_flags and not is_a_name:
            return at + 1
    first = next((at for at, text in enumerate(texts) if not _WRAPPER.match(text)), len(texts))
    if first < len(texts) and "llama" in texts[first].lower() and _LLAMA.search(texts[first]):
        return first + 1
    return None


def _in_a_container(start: Start, texts: list[str]) -> int | None:
    """The image's own entry point is not in sight, so its name, variables or flags must tell."""
    image = start.image.text if start.image else ""
    flags = [text.partition("=")[0] for text in texts if is_flag(text)]
    is_set_up = any(name.startswith("LLAMA_ARG_") for name in start.command.variables)
    is_hinted = re.search("llama.?(?:cpp|server)", image) or any(".gguf" in x for x in texts)
    fits = all(is_known_flag(flag) or is_other(flag) for flag in flags)
    is_ours = any(is_known_flag(flag) for flag in flags) and (is_hinted or fits)
    is_telling = is_hinted or any(flag in ("--temp", "--ctx-size", "-ngl") for flag in flags)
    if not (_LLAMA_IMAGE.search(image) or is_set_up or (is_ours and is_telling)):
        return None
    if _names_a_tool(image, texts[:1]):
        return 1
    if texts and texts[0] in ("sleep", "tail"):
        return None
    if texts and not start.command.words[0].known:
        return 0
    return next((at for at, text in enumerate(texts) if text.startswith("-")), len(texts))


def _unnamed(command: Sequence[Word], texts: list[str], in_container: bool) -> int | None:
    """The first of our flags, after an image or a variable that does not name the program."""
    # Every program has a -t, a -c or an -n.
    shortest = 2 if any(x.is_opaque and _LLAMA_VARIABLE.search(x.text) for x in command[:2]) else 3
    ours = [at for at, text in enumerate(texts) if len(text) >= shortest and is_known_flag(text)]
    if not ours:
        return None
    if in_container:
        start = ours[0]
        while start > 2 and is_known_flag(texts[start - 2]):
            start -= 2
        return start
    start = next(at for at, text in enumerate(texts) if is_flag(text) or at == ours[0])
    while start > 1 and command[start - 2].is_opaque and command[start - 1].is_opaque:
        start -= 1
    return start if start and command[start - 1].is_opaque else None
