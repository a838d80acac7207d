"""A field's value in the short form that tables use."""

from typing import Any

from llmprofiles.base.errors import quote
from llmprofiles.settings import value_types
from llmprofiles.settings.fields import fields_of
from llmprofiles.settings.model_ref import ModelRef


def value_text(field: str, value: Any, width: int | None = None) -> str:
    spec = fields_of().specs[field]
    if value is None:
        return "unset"
    if spec.numeric and spec.stage not in (None, "temperature") and spec.is_off(value):
        return "off"
    if spec.type is value_types.ORDER and value:
        text = ";".join(value)
    elif spec.type is value_types.MODEL:
        text = ModelRef.of(value).shown
    else:
        text = quote(value).removesuffix(".0") if spec.numeric else quote(value)
    return text if width is None or len(text) <= width else text[: width - 1] + "…"
