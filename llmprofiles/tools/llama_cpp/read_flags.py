"""llama-server's flags, whether a command line, a variable or an INI key gives them."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from llmprofiles.base.errors import quote
from llmprofiles.base.origin import Origin
from llmprofiles.parsing.typed import read_typed, repeats
from llmprofiles.parsing.words import OWN_ARGUMENTS, Word
from llmprofiles.settings.fields import fields_of
from llmprofiles.settings.scalars import Bare, Invalid, read_json_text, read_switch, words
from llmprofiles.settings.thinking import TEMPLATE_KEY
from llmprofiles.tools.common.preset import Entry, Preset
from llmprofiles.tools.llama_cpp.other_flags import MACHINE, OTHERS, SWITCHES, is_other
from llmprofiles.tools.llama_cpp.read_slots import ROLES, share_context
from llmprofiles.tools.llama_cpp.tool import FLAG_OF

_TEMPLATE_FLAG = f"--{FLAG_OF['reasoning_effort']}"
_KEYS = {
    **{flag: key for flag, key in fields_of().flags.items() if flag not in MACHINE},
    **{f"--{flag}": field for field, flag in FLAG_OF.items() if field != "reasoning_effort"},
    **fields_of().negations,
    "-jf": "json_schema_file",
    "-sysf": "system_prompt_file",
    "--think-budget": "reasoning_budget",  # As its variable is called.
}
"""Each flag that we take, with its field or file key."""

_GPT_OSS = {"temperature": 1.0, "top_k": 0, "top_p": 1.0, "min_p": 0.01}
_MODES = {"enabled": "on", "disabled": "off", "-1": "auto"}
_FLAG = re.compile(r"(?:--?|[\u2013\u2014]-?)[A-Za-z][\w.-]*+(?:=|\Z)")
_ESCAPE = re.compile(rb"""\\(?:([nrt'"\\])|x([0-9a-fA-F]{2}))""")
VARIABLES_START = "LLAMA_ARG_"
_VARIABLES = words("""
    TEMPERATURE TOP_K TOP_P MIN_P REPEAT_PENALTY PRESENCE_PENALTY FREQUENCY_PENALTY N_PREDICT
    CTX_SIZE CONTEXT_SHIFT NO_CONTEXT_SHIFT CACHE_PROMPT NO_CACHE_PROMPT CHAT_TEMPLATE
    CHAT_TEMPLATE_FILE CHAT_TEMPLATE_KWARGS REASONING REASONING_EFFORT THINK_BUDGET
    THINK_BUDGET_MESSAGE MODELS_PRESET N_PARALLEL KV_UNIFIED NO_KV_UNIFIED KV_UNIFIED_PER_SLOT
""")
"""Those that bear on a profile. Most flags have none."""


class Option(NamedTuple):
    flag: str
    """As the tables spell it."""
    entry: Entry
    known: bool = True

    @property
    def field(self) -> str | None:
        key = _KEYS.get(self.flag)
        return key and fields_of().file_keys.get(key, key)

    @property
    def names_a_file(self) -> bool:
        return _KEYS.get(self.flag) in fields_of().file_keys


def flag_for(key: str) -> str:
    """The flag that an INI key or the name of a variable stands for."""
    if key.upper().startswith(VARIABLES_START):
        key = key[len(VARIABLES_START) :].lower()
    short = f"-{key.lstrip('-')}"
    if short in _KEYS or short in MACHINE or short in OTHERS:
        return short
    return _spelling(f"-{short}")


def is_flag(text: str) -> bool:
    """A dash that a word processor has lengthened counts too, so that it is reported."""
    return _FLAG.match(text) is not None


def is_known_flag(text: str) -> bool:
    flag = _spelling(text.partition("=")[0])
    return flag in _KEYS or flag in MACHINE


def _spelling(flag: str) -> str:
    return flag.lower().replace("_", "-") if flag.startswith("--") else flag


def _is_switch(flag: str) -> bool:
    if (key := _KEYS.get(flag)) is None:
        return flag in SWITCHES or flag.startswith("--no-") or flag.endswith("-default")
    return key in fields_of().negations.values()


def read_options(given: Sequence[Word]) -> Iterator[Option]:
    """Pair each flag with its value. A word that belongs to no flag comes with an empty one."""
    at = 0
    while at < len(given):
        word, origin = given[at], Origin.at(given[at].span)
        at += 1
        if not is_flag(word.text):
            yield Option("", Entry(word.text, None, origin, origin), word.known)
            continue
        written, equals, text = word.text.partition("=")
        flag, value = _spelling(written), word._replace(marked=text) if equals else None
        if not equals and not _is_switch(flag) and at < len(given):
            following = given[at]
            # A stop string may look like a flag. Any other value that does has been forgotten.
            if repeats(fields_of(), _KEYS.get(flag, "")) or not is_flag(following.text):
                value, at = following, at + 1
        if value is None:
            entry = Entry(written, "true" if _is_switch(flag) else None, origin, origin)
        else:
            entry = Entry(written, value.text, Origin.at(value.span), origin)
        yield Option(flag, entry, word.known and (value is None or value.known))


def read_variables(preset: Preset, variables: Mapping[str, Word]) -> Iterator[Option]:
    """Such as `LLAMA_ARG_TOP_K`, which llama-server reads as a flag."""
    for name, word in variables.items():
        origin, flag = Origin.at(word.span), flag_for(name)
        entry = Entry(name, word.text, origin, origin)
        if name.removeprefix(VARIABLES_START) in _VARIABLES:
            yield Option(flag, entry, word.known)
        elif flag in _KEYS:
            preset.unknown(entry, (), f"llama-server reads no such variable; give it {flag}")


def add_options(preset: Preset, *groups: Iterable[Option], lists: bool = True) -> None:
    """Apply `groups`, each over the one before. Without `lists`, a flag never adds to itself."""
    chosen: dict[str, list[Option]] = {}
    slots: dict[str, tuple[Entry, bool]] = {}
    escapes = True
    for group in groups:
        own: dict[str, list[Option]] = {}
        for option in group:
            if option.flag in ("-e", "--escape", "--no-escape"):
                escapes = (option.flag != "--no-escape") == (option.entry.value != "false")
            elif option.flag in ROLES:
                slots[ROLES[option.flag]] = option.entry, option.known
            elif option.field is None:
                _pass_over(preset, option)
            elif _has_a_value(preset, option):
                own.setdefault(option.field, []).append(option)
            elif not option.known and not (lists and repeats(preset.fields, option.field)):
                own[option.field] = []  # It would win over what came before.
        chosen |= own
    for field, options in filter(lambda item: item[1], chosen.items()):
        if not (lists and repeats(preset.fields, field)):
            _report_repeats(preset, options)
            options = options[-1:]
        with preset.reading(field, options[0].entry.origin):
            _set(preset, field, options, escapes)
    share_context(preset, slots)


def _has_a_value(preset: Preset, option: Option) -> bool:
    entry = option.entry
    if not option.known:
        preset.only_known_later(entry)
    elif entry.value is None:
        preset.fail(f"{entry.key} has no value", entry.origin, option.field, "put one after it")
    elif not entry.value and option.field != "samplers":  # No stages is an order too.
        preset.notice(
            "unset", option.field, f"{entry.label} is blank, so it sets nothing", entry.origin
        )
    else:
        return True
    return False


def _report_repeats(preset: Preset, options: list[Option]) -> None:
    last = options[-1]
    if losers := [
        o for o in options[:-1] if (o.flag, o.entry.value) != (last.flag, last.entry.value)
    ]:
        winner, loser = last.entry, losers[-1].entry
        message = (
            f"{last.field} is given twice: {winner.key} {quote(winner.value)} "
            f"({winner.origin.short}) wins over {quote(loser.value)} ({loser.origin.short})"
        )
        preset.notice("conflict", last.field, message, loser.origin)


def _set(preset: Preset, field: str, options: list[Option], escapes: bool) -> None:
    flag, entry, _ = options[0]
    key, texts = _KEYS[flag], [option.entry.value for option in options]
    value: Any
    if field == "chat_template" and not _is_template_at_hand(preset, key, texts[0]):
        preset.set_aside(entry.key, entry.key_origin)
        return
    if field == "reasoning_effort" and texts[0] == "default":
        return
    if field == "reasoning":
        value = _MODES.get(word := texts[0].strip("\"'").lower(), word)
    elif field in ("stop", "dry_sequence_breakers"):
        if field != "stop" and "none" in texts:
            texts = texts[len(texts) - texts[::-1].index("none") :]
        value = [_unescaped(text) if escapes else text for text in texts]
    elif flag in fields_of().negations:
        value = not read_switch(texts[0])
    elif preset.fields.specs[field].numeric:
        value = Bare(texts[0].strip("\"'"))  # An INI file keeps the quotes.
    else:
        value = read_typed(preset.fields, key, texts, flag)
    if field == "samplers":
        value = preset.known_stages(value, entry.origin)
    preset.replace(key, value, entry.origin)


def _is_template_at_hand(preset: Preset, key: str, text: str) -> bool:
    """False for the name of a built-in template, or a file of the server's own machine."""
    if key not in fields_of().file_keys:
        return "{" in text
    return os.path.isfile(os.path.join(preset.folder or "", os.path.expanduser(text)))


def _unescaped(text: str) -> str:
    def byte(found: re.Match[bytes]) -> bytes:
        if found[2]:
            return bytes([int(found[2], 16)])
        return {b"n": b"\n", b"r": b"\r", b"t": b"\t"}.get(found[1], found[1])

    return _ESCAPE.sub(byte, text.encode(errors="surrogatepass")).decode(errors="surrogateescape")


def _take_template_arguments(preset: Preset, option: Option) -> None:
    if _has_a_value(preset, option):
        entry = option.entry
        try:
            arguments = read_json_text(entry.value)
        except Invalid as error:
            preset.unsupported(entry, f"it {error.reason}")
        else:
            preset.take_thinking(entry._replace(key=TEMPLATE_KEY, value=arguments))


def _pass_over(preset: Preset, option: Option) -> None:
    flag, entry, known = option
    if flag in MACHINE:
        preset.set_aside(entry.key, entry.key_origin)
    elif flag.startswith("--gpt-oss-") and flag.endswith("-default"):
        for field, value in _GPT_OSS.items():
            preset.replace(field, value, entry.origin._replace(implied=True))
    elif flag == _TEMPLATE_FLAG:
        _take_template_arguments(preset, option)
    elif flag in ("--reasoning-budget-message", "--think-budget-message"):
        preset.unsupported(entry, "a profile has no text to end a thought with")
    elif flag == "--models-preset":
        preset.unsupported(entry, "import the file that it names")
    elif flag == "--override-kv" and "general.sampling." in (entry.value or ""):
        preset.unsupported(entry, "give such values as flags")
    elif not flag and not known:
        if not OWN_ARGUMENTS.fullmatch(entry.key):
            preset.unknown_flags(entry)
    elif not flag and entry.key.startswith("#"):
        preset.unsupported(entry, "a comment needs a line of its own, which > in YAML folds away")
    elif not flag:
        if entry.key.strip():
            preset.unknown(entry, (), "it is not a flag, and follows none that takes a value")
    elif not is_other(flag):
        dashes = entry.key.startswith(("-", "\u2013", "\u2014"))
        flags = [f"--{key}" for key in (*FLAG_OF.values(), "sampler-seq")] + sorted(OTHERS)
        preset.unknown(entry, flags if dashes else [flag.lstrip("-") for flag in flags])
