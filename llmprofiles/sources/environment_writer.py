"""`LLMPROF_*` variables, written so that a POSIX shell and `--env-file` read the same values."""

import json
import re
import shlex
from typing import Any

from llmprofiles.base.variables import PREFIX
from llmprofiles.core.limits import Limit
from llmprofiles.parsing.typed import read_typed
from llmprofiles.settings.fields import FieldTable
from llmprofiles.settings.frozen import thaw
from llmprofiles.settings.scalars import Invalid
from llmprofiles.tools.common.export import Export, ExportTask, json_text, number_text
from llmprofiles.tools.common.tool import Tool
from llmprofiles.tools.common.translation import IN_FORMAT, Gap, Translation

_SUFFIXES = {"grammar": ".gbnf", "chat_template": ".jinja", "system_prompt": ".system.txt"}


def export(task: ExportTask) -> Export:
    translation = task.translate(Tool("the environment", {}))
    variables = dict(
        filter(None, (_variable(task, translation, field) for field in translation.values))
    )
    limits = task.resolution.limits
    most = translation.values.get("n_predict", -1)
    caps = [limit for limit in limits if _is_cap(limit, most)]
    if most >= 0 and not caps:
        translation.gaps.append(Gap("n_predict", "as a variable it also caps requests", IN_FORMAT))
    variables |= _limit_variables([limit for limit in limits if limit not in caps])
    if limits and all(limit.reject for limit in limits):
        variables["on_limit"] = "reject"
    else:
        reason = "variables have one policy for all limits, so its limit clamps and does not reject"
        for field in dict.fromkeys(limit.field for limit in limits if limit.reject):
            translation.gaps.append(Gap(field, reason, IN_FORMAT))
    if not translation.values and not limits:
        task.remark(None, "nothing is set, so no variable is needed")
    text = "".join(f"export {PREFIX}{key.upper()}={word}\n" for key, word in variables.items())
    return task.finish(text, translation, lost=())


def _is_cap(limit: Limit, n_predict: int) -> bool:
    """Tell whether the variable for `n_predict` says all that this limit does."""
    is_only_a_max = limit.rules().keys() == {"max", "on_violation"}
    return limit.field == "n_predict" and is_only_a_max and limit.max == n_predict


def _limit_variables(limits: list[Limit]) -> dict[str, str]:
    rules = []
    for limit in limits:
        if limit.min is not None:
            rules.append(f"{limit.field}.min={_text(limit.field, limit.min)}")
        if limit.max is not None:
            rules.append(f"{limit.field}.max={_text(limit.field, limit.max)}")
        if limit.allowed is not None:
            rules.append(f"{limit.field}.allowed={_choices(limit.allowed)}")
    locks = [limit.field for limit in limits if limit.locked]
    entries = {"limit": rules, "lock": locks}
    return {key: shlex.quote(" ".join(words)) for key, words in entries.items() if words}


def _choices(allowed: tuple[Any, ...]) -> str:
    """Write a list as JSON without spaces, since a space would end the rule."""
    choices = [False if choice is None else thaw(choice) for choice in allowed]
    text = json.dumps(choices, separators=(",", ":"))
    return re.sub(r"\\.|'", _json_escape, text).replace(" ", "\\u0020")


def _variable(task: ExportTask, translation: Translation, field: str) -> tuple[str, str] | None:
    value, fields = translation.values[field], task.resolution.fields
    if value is None and not fields.specs[field].clearable:
        return None
    text = _text(field, value)
    if not text or not _reads_back(fields, field, text, value):
        reason = "a variable cannot tell this text from an unset or a list"
        translation.gaps.append(Gap(field, reason, IN_FORMAT))
        return None
    if word := _quoted(text):
        return field, word
    path = task.file_holding(text, _SUFFIXES[field]) if field in _SUFFIXES else None
    if path and (word := _quoted(path)):
        return f"{field}_file", word
    advice = (
        "; with -o it gets a file of its own" if "\r" not in text and field in _SUFFIXES else ""
    )
    reason = f"it is quoted for a shell, and --env-file would read it differently{advice}"
    translation.gaps.append(Gap(field, reason, IN_FORMAT))  # Idle or not, it may spoil the file.
    return field, shlex.quote(text)


def _text(field: str, value: Any) -> str:
    if value is None or isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int | float):
        return number_text(value)
    if isinstance(value, str):
        return value
    if field == "samplers" and value:
        return ";".join(value)
    # Spelt this way, any JSON can stand in single quotes.
    return re.sub(r"\\.|'", _json_escape, json_text(value))


def _json_escape(found: re.Match[str]) -> str:
    return {"'": "\\u0027", "\\\\": "\\u005c"}.get(found[0], found[0])


def _reads_back(fields: FieldTable, field: str, text: str, value: Any) -> bool:
    try:
        return bool(fields.validate(field, read_typed(fields, field, [text])) == value)
    except Invalid:
        return False


def _quoted(text: str) -> str | None:
    """`text` in quotes that mean the same to a shell and in an env file, if any do."""
    if "\r" in text:
        return None
    if not re.search(r"'|\\\\|\\\Z", text):
        return shlex.quote(text)
    if not re.search("[$`]", text):
        return '"' + re.sub(r'(["\\])', r"\\\1", text) + '"'
    return None
