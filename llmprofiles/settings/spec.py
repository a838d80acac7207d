"""What a field declares about itself, and how pydantic learns of it."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from pydantic_core import CoreSchema, core_schema

from llmprofiles.settings.scalars import expected
from llmprofiles.settings.value_types import INTEGER, NUMBER, SEED, ValueType


@dataclass(frozen=True, eq=False)
class Spec:
    help: str
    type: ValueType
    group: str
    """The heading that the field stands under in help, forms and the reference."""
    _: KW_ONLY
    ge: float | None = None
    gt: float | None = None
    le: float | None = None
    lt: float | None = None
    check: Callable[[Any], Any] | None = None
    """A host's further constraints. It gives the value back, or raises `Invalid`."""
    check_schema: dict[str, Any] | None = None
    """As much of `check` as a JSON Schema can say."""
    optional: bool = False
    """It may be unset, though its type does not say so."""
    aliases: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    """llama-server's spellings, where they differ from `--field-name` and the aliases."""
    stage: str | None = None
    """The stage of the chain that this field turns on or tunes."""
    off: float | None = None
    """The value with which the stage changes nothing. Fields that only tune a stage have none."""
    endless: int | None = None
    """At or below this value the field means "without bound", which is above any `max`."""
    stronger: Literal["higher", "lower"] | None = None
    """Which values do more: a lower `top_k` cuts more, and a higher `min_p` does."""
    mild: float | None = None
    """The strongest value that is still ordinary. Beyond it, the field can void other limits."""
    scale: tuple[str, ...] = ()
    """The words that it takes, from the least to the most, if they have an order."""
    reads_as: tuple[int, int] | None = None
    """A value that other tools send, and the one that it stands for."""
    clearable: bool = False
    """A blank leaves the field alone, and `false` clears it."""
    from_file: bool = False
    """`<name>_file` reads the value from a file."""

    @property
    def numeric(self) -> bool:
        return self.type.name in (NUMBER.name, INTEGER.name, SEED.name)

    @property
    def valid(self) -> str:
        """The range in words, or nothing when any value of the type will do."""
        if self.ge is not None and self.le is not None:
            return f"from {self.ge} to {self.le}"
        bounds = {"{} or more": self.ge, "above {}": self.gt, "at most {}": self.le}
        bounds["below {}"] = self.lt
        return " and ".join(text.format(x) for text, x in bounds.items() if x is not None)

    def read(self, value: Any) -> Any:
        value = self.type.read(value)
        return self.reads_as[1] if self.reads_as and value == self.reads_as[0] else value

    def validate(self, value: Any) -> Any:
        """`read`, within the range. Raises `Invalid`."""
        held = self.read(value) if self.reads_as else self.type.read(value)
        if (
            (self.ge is not None and held < self.ge)
            or (self.le is not None and held > self.le)
            or (self.gt is not None and held <= self.gt)
            or (self.lt is not None and held >= self.lt)
        ):
            raise expected(self.valid, int(held) if held == int(held) else held)
        return self.check(held) if self.check else held

    def is_off(self, value: Any) -> bool:
        """Whether `value` asks for nothing: the field's off value, or an empty one."""
        if self.off is None:
            return value is None or (self.clearable and value == ())
        if self.off < 0:  # Such a field is off over a range.
            return bool(value < 0 or (self.endless is not None and value <= self.endless))
        return bool(value == self.off)

    def strength(self, value: Any) -> float:
        """Rank a value of a field that has `stronger`, so that one which does more ranks higher."""
        size = float(value)
        if self.endless is not None and value <= self.endless:
            size = math.inf
        return size if self.stronger == "higher" else -size

    def json_schema(self) -> dict[str, Any]:
        bounds = {"minimum": self.ge, "exclusiveMinimum": self.gt, "maximum": self.le}
        bounds["exclusiveMaximum"] = self.lt
        stated = {key: bound for key, bound in bounds.items() if bound is not None}
        schema = self.type.schema | stated
        if self.check_schema:
            schema["allOf"] = [self.check_schema]
        if self.optional:
            schema = {"anyOf": [schema, {"type": "null"}]}
        return {"description": self.help, **schema}

    def core_schema(self) -> CoreSchema:
        if not self.numeric:
            return core_schema.no_info_plain_validator_function(self.read)
        number: Any = core_schema.float_schema if self.type is NUMBER else core_schema.int_schema
        bounded = number(ge=self.ge, gt=self.gt, le=self.le)
        read = self.read if self.reads_as else self.type.read
        return core_schema.no_info_before_validator_function(read, bounded)

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> CoreSchema:
        return self.core_schema()

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> dict[str, Any]:
        return self.json_schema()
