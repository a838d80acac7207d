"""Numbers between two bounds, digit by digit."""

import math
from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import Any

from llmprofiles.engine.schema_grammar.gbnf import EMPTY, Rules, UnenforceableError

BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_WIDEST = 10**19
_LARGEST_UNBOUNDED = 10**16 - 1
_PLACES = 12


def bounded_number(rules: Rules, schema: Mapping[str, Any], *, whole: bool) -> str | None:
    places = 0 if whole else _PLACES
    low, high = _scaled_bounds(schema, 10**places)
    if low > high:
        finest_low, finest_high = _scaled_bounds(schema, 10**400)
        if not whole and finest_low <= finest_high:
            raise UnenforceableError  # the range is narrower than our last place
        return None
    options = []
    if high >= 0:
        options.append(_unsigned(rules, max(low, 0), high, places))
    if low < 0:
        options.append('"-" ' + _unsigned(rules, max(-high, 1), -low, places))
    return rules.either(options)


def _scaled_bounds(schema: Mapping[str, Any], scale: int) -> tuple[int, int]:
    """The lowest and highest value allowed, in units of the last place."""
    lows, highs = [], []
    for keyword in schema.keys() & BOUNDS:
        value = schema[keyword]
        # An open end stays a float's width away, or the nearest digits would parse as the bound.
        if keyword.startswith("exclusive") and scale > 1 and abs(value) < _WIDEST:
            value = math.nextafter(value, math.inf if keyword == "exclusiveMinimum" else -math.inf)
        exact = Fraction(str(value)) * scale
        match keyword:
            case "minimum":
                lows.append(math.ceil(exact))
            case "exclusiveMinimum":
                lows.append(math.floor(exact) + 1)
            case "maximum":
                highs.append(math.floor(exact))
            case _:
                highs.append(math.ceil(exact) - 1)
    low, high = max(lows, default=None), min(highs, default=None)
    edge, widest = _LARGEST_UNBOUNDED * scale, _WIDEST * scale
    if (low or 0) > widest or (high or 0) < -widest:
        raise UnenforceableError
    return (
        min(-edge, 10 * (high or 0)) if low is None else max(low, -widest),
        max(edge, 10 * (low or 0)) if high is None else min(high, widest),
    )


def _unsigned(rules: Rules, low: int, high: int, places: int) -> str:
    """Numbers of each length in turn, so that none has a leading zero."""
    first, last = (str(bound).zfill(places + 1) for bound in (low, high))
    options = [
        _between(
            rules,
            first if length == len(first) else "1".ljust(length, "0"),
            last if length == len(last) else "9" * length,
            places,
        )
        for length in range(len(first), len(last) + 1)
    ]
    return rules.add(" | ".join(options))


def _between(rules: Rules, low: str, high: str, places: int) -> str:
    """Digit strings from `low` to `high`. The last `places` follow a point and may be left off."""
    if not low:
        return EMPTY
    fraction = min(places, len(low))
    if not low.strip("0") and not high.strip("9"):
        if len(low) < places:
            return f"[0-9]{{0,{fraction}}}"
        tail = f' ("." [0-9]{{1,{places}}})?' if places else ""
        return (f"[0-9]{{{len(low) - places}}}" if len(low) > places else "") + tail
    digits = rules.add(" | ".join(_by_first_digit(rules, low, high, places)))
    if len(low) == places:
        digits = f'"." {digits}'
    may_end = len(low) <= places and not low.strip("0")
    return f"({digits})?" if may_end else digits


def _by_first_digit(rules: Rules, low: str, high: str, places: int) -> Iterator[str]:
    first, last = int(low[0]), int(high[0])
    zeros, nines = "0" * (len(low) - 1), "9" * (len(low) - 1)
    if first == last:
        yield f'"{first}" {_between(rules, low[1:], high[1:], places)}'
        return
    yield f'"{first}" {_between(rules, low[1:], nines, places)}'
    if last - first > 1:
        yield f"[{first + 1}-{last - 1}] {_between(rules, zeros, nines, places)}"
    yield f'"{last}" {_between(rules, zeros, high[1:], places)}'
