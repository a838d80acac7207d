"""What may stand before a program in a command: variables, sudo, docker or another shell."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from llmprofiles.launchers.scripts.lexer import ShellSyntax
from llmprofiles.launchers.scripts.variables import Variable, Variables
from llmprofiles.parsing.words import DOUBT, Word

ASSIGNMENT = re.compile(r"([A-Za-z_]\w*+)=")

_SHELL = re.compile(r"(?:.*[/\\])?(?:((?:ba|da|z|a)?sh)|cmd)(?:\.exe)?", re.IGNORECASE)
_SCRIPT_FOLLOWS = re.compile(r"-[abd-z]*+c[a-z]*+|/[ckCK]")
_TAKE_A_LINE = ("tmux", "ssh", "su", "runuser")
_CONTAINER_TOOL = re.compile(r"(?:docker|podman|nerdctl|DOCKER\}?)(?:\.exe)?\Z")
_BEFORE_THE_VERB = 4
"""How many words may stand between `docker` and `run`."""
_NO_VALUE = re.compile(r"-[dit]++|--(?:rm|detach|init|interactive|tty|privileged)|-.*=.*")
_START_AFRESH = ("ssh", "doas", "systemd-run")
_CLEARING_FLAGS = {
    *(("env", flag) for flag in ("-", "-i", "--ignore-environment")),
    *((tool, flag) for tool in ("su", "runuser") for flag in ("-", "-l", "--login")),
}
_SETTING = re.compile(r"(?:--(?:set)?env=|-e=?)?([A-Za-z_]\w*+)=")


class Environment(NamedTuple):
    passed: Variables
    withheld: Variables
    """Those that are set, but do not reach the program."""
    is_contained: bool = False


def environment_behind(wrappers: Sequence[Word], variables: Variables) -> Environment:
    """What a program gets of a script's `variables`, with these words before it."""
    texts = [word.text for word in wrappers]
    everything = dict(variables)
    passed = {name: value for name, value in variables.items() if value.exported}
    outside: Variables = {}
    tool, verb = "", container_verb(wrappers)
    for at, (previous, word) in enumerate(zip(["", *texts], wrappers, strict=False)):
        text, program = word.text, word.text.rpartition("/")[2]
        if at == verb:
            tool, outside, passed = "docker", passed, {}
        elif found := _SETTING.match(text):
            value = word._replace(marked=word.marked.split("=", found[0].count("="))[-1])
            everything[found[1]] = passed[found[1]] = Variable((value,), exported=True)
        elif tool == "docker" and (previous in ("-e", "--env") or text.startswith("--env=")):
            name = text.removeprefix("--env=")
            unknown = Variable((Word(f"${name}{DOUBT}", word.span),), exported=True)
            passed[name] = outside.get(name, unknown) if word.known else unknown
        elif tool == "env" and previous in ("-u", "--unset"):
            passed.pop(text, None)
        elif program in _START_AFRESH or (tool, text) in _CLEARING_FLAGS:
            passed = {}
        elif program == "sudo" and tool != "sudo":
            tool, passed = program, _kept_by_sudo(passed, texts[at : at + 9])
        elif program in ("env", "su", "runuser") and not (tool == "docker" and previous[:1] == "-"):
            tool = program
    withheld = {name: value for name, value in everything.items() if name not in passed}
    return Environment(passed, withheld, verb is not None)


def _kept_by_sudo(variables: Variables, flags: list[str]) -> Variables:
    if "-E" in flags or "--preserve-env" in flags:
        return variables
    lists = [flag.partition("=")[2] for flag in flags if flag.startswith("--preserve-env=")]
    return {name: variables[name] for x in lists for name in x.split(",") if name in variables}


def container_verb(words: Sequence[Word], verbs: Sequence[str] = ("run", "exec")) -> int | None:
    """The place of the `run` in `docker run`, or the like."""
    for at, word in enumerate(words):
        before = words[max(at - 1 - _BEFORE_THE_VERB, 0) : at] if word.text in verbs else ()
        if any(_CONTAINER_TOOL.search(tool.text) for tool in before):
            return at
    return None


def env_files(words: Sequence[Word]) -> Iterator[Word]:
    for previous, word in pairwise(words):
        if previous.text == "--env-file" or word.text.startswith("--env-file="):
            yield Word(word.text.removeprefix("--env-file="), word.span)


def unknown_options(words: Sequence[Word]) -> Iterator[Word]:
    """The words between `docker run` and its image that could be any options, such as `-e`."""
    if (verb := container_verb(words)) is not None:
        for previous, word in pairwise(words[verb:-1]):
            is_a_value = previous.text.startswith("-") and not _NO_VALUE.fullmatch(previous.text)
            if word.is_opaque and not is_a_value:
                yield word


def inner_script(words: Sequence[Word]) -> tuple[int, ShellSyntax] | None:
    """The place of a word that is a whole script, as after `sh -c`."""
    for at, (flag, word) in enumerate(pairwise(words), 1):
        if words[0].text in _TAKE_A_LINE and " -" in word.text:
            return at, "posix"
        for before in words[max(at - 5, 0) : at] if _SCRIPT_FOLLOWS.fullmatch(flag.text) else ():
            if (shell := _SHELL.fullmatch(before.text)) and (shell[1] or len(words) == at + 1):
                return at, "posix" if shell[1] else "batch"
    return None
