"""How far a pass rate, and a lead over another, may be owed to chance.

Texts for one case tend to pass or fail together, so both count cases, not texts.
"""

import math
from collections import Counter
from collections.abc import Iterable
from statistics import NormalDist

LEVEL = 0.05
_Z = NormalDist().inv_cdf(1 - LEVEL / 2)
_MOST_CASES_FOR_EXACT = 100


def interval(rate: float, cases: int) -> tuple[float, float]:
    """Wilson's 95% interval."""
    pull = _Z**2 / cases
    middle = (rate + pull / 2) / (1 + pull)
    half = math.sqrt(pull * rate * (1 - rate) + pull**2 / 4) / (1 + pull)
    return (0.0 if rate == 0 else middle - half), (1.0 if rate == 1 else middle + half)


def p_value(differences: Iterable[int]) -> float:
    """The chance of so large a gap either way, if each case could as well favour the other."""
    signed = [difference for difference in differences if difference]
    if not (gap := abs(sum(signed))):
        return 1.0
    if len(signed) > _MOST_CASES_FOR_EXACT:
        spread = math.sqrt(sum(difference**2 for difference in signed))
        return min(1.0, 2 * NormalDist().cdf((math.gcd(*signed) - gap) / spread))
    ways = Counter({0: 1})
    for difference in signed:
        before, ways = ways, Counter()
        for total, count in before.items():
            ways[total + difference] += count
            ways[total - difference] += count
    return sum(count for total, count in ways.items() if abs(total) >= gap) / (1 << len(signed))
