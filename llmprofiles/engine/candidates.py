"""The array of candidate tokens that llama.cpp's samplers work on, seen through numpy."""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from llmprofiles.engine.native import lib

Logits = NDArray[np.float32]
Probabilities = NDArray[np.float64]
Ids = NDArray[np.intp]

TOKEN_DATA = np.dtype([("id", np.int32), ("logit", np.float32), ("p", np.float32)])


class Candidates:
    """One buffer, filled again for every step."""

    def __init__(self, n_vocab: int) -> None:
        self._buffer = np.zeros(n_vocab, TOKEN_DATA)
        self._ids, self._logits = self._buffer["id"], self._buffer["logit"]
        self._every_id = np.arange(n_vocab, dtype=np.int32)
        self._address = self._buffer.ctypes.data
        # ctypes.cast would tie the buffer into a cycle, and it would outlive its generation.
        self._start = ctypes.pointer(lib.llama_token_data.from_address(self._address))
        self.array = lib.llama_token_data_array()
        self.pointer = ctypes.pointer(self.array)

    def fill(self, logits: Logits, ids: Ids | None = None) -> None:
        """Start again from `logits`: all of them, or those of `ids`."""
        size = len(logits if ids is None else ids)
        self._ids[:size] = self._every_id if ids is None else ids
        self._logits[:size] = logits if ids is None else logits[ids]
        self._reset(size, is_sorted=False)

    def fix(self, token: int) -> None:
        """Hold `token` alone, as the one selected."""
        self._ids[0], self._logits[0] = token, 0
        self._reset(1, is_sorted=True)
        self.array.selected = 0

    def keep(self, wanted: NDArray[np.bool_]) -> None:
        """Drop the candidates whose ids are not `wanted`, so that no stage works on them."""
        self.keep_at(wanted[self.live["id"]].nonzero()[0])

    def keep_at(self, places: Ids) -> None:
        """Drop all candidates but those at these places in `live`."""
        live = self.live
        ids, logits = live["id"][places], live["logit"][places]
        self._ids[: len(places)], self._logits[: len(places)] = ids, logits
        self._reset(len(places), self.array.sorted)

    def copy(self) -> "Candidates":
        live = self.live
        twin = Candidates(len(live))
        twin._buffer[:] = live
        twin._reset(len(live), self.array.sorted)
        return twin

    @property
    def live(self) -> NDArray[Any]:
        """The candidates that are left. XTC drops the first ones by moving the pointer."""
        first = (ctypes.addressof(self.array.data.contents) - self._address) // TOKEN_DATA.itemsize
        return self._buffer[first : first + self.array.size]

    @property
    def selected(self) -> Any:
        return self.array.data[self.array.selected]

    def _reset(self, size: int, is_sorted: bool) -> None:
        array = self.array
        array.data, array.size, array.selected, array.sorted = self._start, size, -1, is_sorted


def softmax(logits: Logits) -> Probabilities:
    wide = logits.astype(np.float64)
    weights: Probabilities = np.exp(wide - wide.max())
    weights /= weights.sum()
    return weights


def highest(values: NDArray[Any], count: int) -> Ids:
    """The places of the `count` highest values, highest first."""
    places = at_least_highest(values, count)
    return places[np.argsort(-values[places], kind="stable")[:count]]


def at_least_highest(values: NDArray[Any], count: int) -> Ids:
    """The places of the `count` highest values and of a few that come next, in no order.

    Fold the values into columns. Each column's maximum is a different value, so the `count`-th
    highest maximum is a floor that `count` values reach. This is far cheaper than a partition.
    """
    columns = max(1024, 4 * count)
    rows = len(values) // columns
    if rows < 2:
        return np.arange(len(values))
    peaks = np.maximum.reduce(values[: rows * columns].reshape(rows, columns))
    peaks.partition(columns - count)
    places: Ids = (values >= peaks[columns - count]).nonzero()[0]
    return places
