"""How much runs at once, for how long, and on which seeds. Importing this loads no llama.cpp."""

PARALLEL = 8
"""A batch decodes this many generations at once, unless it is told otherwise."""

MOST_PARALLEL = 256
"""llama.cpp takes no more sequences than this."""

CACHE_MIB = 1024
"""A batch's key-value cache stays within this size, unless it is told otherwise."""

WAITING_PER_SLOT = 32
"""Results come in order, so finished ones wait for a slower one. This bounds their memory."""

COMPARED_LENGTH = 128
"""A compared text with no `n_predict` ends here, so that an endless one cannot stall the rest."""

SEEDS = 2**32 - 1
"""There are this many seeds, as llama.cpp takes the last 32-bit value to mean a random one."""


def compared_seeds(seed: int, count: int, skipped: int = 0) -> list[int]:
    """Return `count` seeds that count up from `seed`, or from 1 if that is left to chance."""
    if seed < 0:
        seed = 1
    first = seed + skipped
    return [number % SEEDS for number in range(first, first + count)]
