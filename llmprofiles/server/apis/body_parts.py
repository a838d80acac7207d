"""Reads the parts of a client's body, and refuses a wrong one by its place."""

from collections.abc import Iterator
from typing import TypeVar

from llmprofiles.base.errors import HTTPError, quote
from llmprofiles.core.content import Json

_T = TypeVar("_T")

NO_STATE = "this server keeps nothing between requests; send the whole conversation each time"
NO_FILES = "this server stores and reads no files; send text, or an image by its data or URL"
NOT_HOSTED = "this server runs no tools itself; declare a function, and run it in the client"
NO_SUCH_FEATURE = "this server has no such feature"

_KINDS = {str: "text", dict: "a JSON object", list: "a list", bool: "true or false"}


def wrong(place: str, expected: str, value: object) -> HTTPError:
    found = "it is missing" if value is None else f"not {quote(value)}"
    return HTTPError(400, f"{place} must be {expected}, {'but ' * (value is None)}{found}", place)


def unsupported(place: str, value: object, reason: str) -> HTTPError:
    return HTTPError(400, f"{place} {quote(value)} is not supported: {reason}", place)


def needed(holder: Json, key: str, kind: type[_T], place: str = "") -> _T:
    """`place` is that of `holder`."""
    if isinstance(value := holder.get(key), kind):
        return value
    raise wrong(f"{place}.{key}" if place else key, _KINDS[kind], value)


def optional(holder: Json, key: str, kind: type[_T], place: str = "") -> _T:
    """The empty value of `kind` stands for a missing one."""
    return kind() if holder.get(key) is None else needed(holder, key, kind, place)


def objects(value: object, place: str, expected: str = "a list") -> Iterator[tuple[str, Json]]:
    """Each member of a list of objects, with its place."""
    if not isinstance(value, list):
        raise wrong(place, expected, value)
    for index, member in enumerate(value):
        if not isinstance(member, dict):
            raise wrong(f"{place}[{index}]", _KINDS[dict], member)
        yield f"{place}[{index}]", member
