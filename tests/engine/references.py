"""The samplers' definitions in numpy, from their papers. Each takes and gives probabilities."""

import numpy as np


def normal(weights):
    return weights / weights.sum()


def softmax(logits):
    return normal(np.exp(logits - logits.max()))


def keep(probs, ids):
    kept = np.zeros_like(probs)
    kept[ids] = probs[ids]
    return normal(kept)


def top_k(probs, k):
    return keep(probs, np.argsort(-probs)[:k])


def tempered(probs, temperature):
    return normal(probs ** (1 / temperature))


def entropy(probs):
    alive = probs[probs > 0]
    return -(alive * np.log(alive)).sum()


def top_p(probs, p):
    return top_k(probs, np.searchsorted(np.sort(probs)[::-1].cumsum(), p) + 1)


def typical(probs, p):
    alive = probs.nonzero()[0]
    order = alive[np.argsort(np.abs(-np.log(probs[alive]) - entropy(probs)))]
    return keep(probs, order[: np.searchsorted(probs[order].cumsum(), p) + 1])


def tail_free(probs, z):
    ordered = np.sort(probs[probs > 0])[::-1]
    bends = normal(np.abs(ordered[:-2] - 2 * ordered[1:-1] + ordered[2:]))
    return top_k(probs, max(1, (bends.cumsum() <= z).sum()))


def dynamic(probs, temperature, spread, exponent):
    share = entropy(probs) / np.log(np.count_nonzero(probs))
    low = max(0, temperature - spread)
    return tempered(probs, low + (temperature + spread - low) * share**exponent)


def xtc(probs, threshold):
    return keep(probs, np.argsort(-probs)[max(0, (probs >= threshold).sum() - 1) :])


class Mirostat:
    def __init__(self, version, tau, eta):
        self.version = version
        self.tau = tau
        self.eta = eta
        self.mu = 2 * tau

    def __call__(self, probs):
        if self.version == 2:
            k = (probs >= 2**-self.mu).sum()
        else:
            best = np.sort(probs)[::-1][:100]
            # The letters are those of the paper.
            t = np.log(np.arange(2, 101) / np.arange(1, 100))
            b = np.log(best[:-1] / best[1:])
            s = t @ b / (t @ t)
            k = int(((s - 1) * 2**self.mu / (1 - len(probs) ** (1 - s))) ** (1 / s))
        self.last = top_k(probs, max(1, k))
        return self.last

    def accept(self, token):
        self.mu -= self.eta * (-np.log2(self.last[token]) - self.tau)


class AdaptiveP:
    def __init__(self, target, decay):
        self.target = target
        self.decay = decay
        self.mean = target

    def __call__(self, probs):
        self.last = probs
        distance = np.abs(probs - np.clip(2 * self.target - self.mean, 0, 1)) / 0.3
        return keep(softmax(-10 * distance**2 / (1 + distance)), probs > 0)

    def accept(self, token):
        self.mean = self.decay * self.mean + (1 - self.decay) * self.last[token]


def total_variation(first, second):
    return np.abs(first - second).sum() / 2
