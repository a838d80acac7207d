"""Whether an answer meets what its case expects."""

import json
import unicodedata
from typing import Any, NoReturn

from llmprofiles.base.errors import EngineError
from llmprofiles.engine.schema_process import SchemaProcess
from llmprofiles.engine.schema_worker import MOST_SECONDS, UNCHECKED


class Judge:
    """A regex can take exponential time, so it runs in the process that checks replies' schemas."""

    def __init__(self) -> None:
        self._process = SchemaProcess()

    def passes(self, expect: dict[str, Any], answer: str) -> bool:
        """Raises `EngineError` if it cannot tell."""
        wanted, text = expect.get("contains", []), _composed(answer)
        if not all(_composed(x) in text for x in ([wanted] if isinstance(wanted, str) else wanted)):
            return False
        if _composed(expect.get("equals", text)).strip() != text.strip():
            return False
        if "regex" in expect and not self._allows(
            "regex", {"pattern": expect["regex"]}, json.dumps(answer)
        ):
            return False
        return "json_schema" not in expect or (
            _is_json(answer) and self._allows("json_schema", expect["json_schema"], answer)
        )

    def close(self) -> None:
        self._process.close()

    def _allows(self, check: str, schema: dict[str, Any], document: str) -> bool:
        if (fault := self._process.ask("check", schema, document)) is None:
            raise EngineError(
                f"the {check} took more than {MOST_SECONDS:g} s on this answer; "
                "rewrite it so that its repeats do not match the same text"
            )
        if fault.startswith(UNCHECKED):
            raise EngineError(f"the {check} {fault}")
        return not fault


def _composed(text: str) -> str:
    """An accent may be a character of its own, as in text that comes from macOS."""
    return unicodedata.normalize("NFC", text)


def _is_json(text: str) -> bool:
    def refuse(word: str) -> NoReturn:
        raise ValueError(f"JSON has no {word}")

    try:
        json.loads(text, parse_constant=refuse)
    except (ValueError, RecursionError):
        return False
    return True
