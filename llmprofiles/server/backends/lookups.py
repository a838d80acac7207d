"""What was last read from an upstream, kept fresh without holding requests up."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from llmprofiles.base.errors import HTTPError

_T = TypeVar("_T")

_FRESH_SECONDS = 2
_USABLE_SECONDS = 30
_MOST_KEPT = 64


class Lookups(Generic[_T]):
    def __init__(self, read: Callable[[str], Awaitable[_T]], fallback: _T | None = None) -> None:
        """`fallback` stands in until a value has been read."""
        self._read, self._fallback = read, fallback
        self._found: dict[str, tuple[_T, float]] = {}
        self._reading: dict[str, asyncio.Task[HTTPError | None]] = {}
        self.failure: HTTPError | None = None
        """Of the latest reading."""

    async def get(self, key: str = "") -> _T:
        """The value for `key`. If the upstream cannot be asked now, the last one stands."""
        found = self._found.get(key)
        age = time.monotonic() - found[1] if found else _USABLE_SECONDS
        if age > _FRESH_SECONDS and key not in self._reading:
            self._reading[key] = asyncio.create_task(self._refresh(key))
        if found and age < _USABLE_SECONDS:
            return found[0]
        failure = await asyncio.shield(self._reading[key])
        if failure and not found:
            raise failure.with_traceback(None)
        return self._found.get(key, found)[0]  # type: ignore[index]

    def last(self, key: str = "") -> _T | None:
        return self._found[key][0] if key in self._found else None

    async def renew(self, key: str = "") -> None:
        if key not in self._reading:
            self._reading[key] = asyncio.create_task(self._refresh(key))
        await asyncio.shield(self._reading[key])

    def close(self) -> None:
        for task in self._reading.values():
            task.cancel()

    async def _refresh(self, key: str) -> HTTPError | None:
        old = self._found.get(key)
        try:
            value, self.failure = await self._read(key), None
        except HTTPError as refusal:
            self.failure = refusal
            if (kept := old[0] if old else self._fallback) is None:
                return refusal
            value = kept
        finally:
            del self._reading[key]
        if old is None and len(self._found) >= _MOST_KEPT:
            del self._found[next(iter(self._found))]
        # The old object stays if it is equal, and with it all that was worked out from it.
        self._found[key] = old[0] if old and old[0] == value else value, time.monotonic()
        return None
