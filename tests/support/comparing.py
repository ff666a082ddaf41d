"""`versus.compare`, on a clock that only the contenders move."""

import numpy as np

from versus import compare

X = np.random.default_rng(0).random((4, 9), np.float32)


class Time:
    def __init__(self):
        self.ns, self._rng = 0, np.random.default_rng(0)

    def sleep(self, seconds):
        self.ns += int(seconds * 1e9)

    def now_ns(self):
        self.ns += 1
        return self.ns

    def costing(self, ms, function=np.sin, noise=0.001):
        def kernel(*args):
            self.sleep(ms / 1000 * np.exp(self._rng.normal(0, noise)))
            return function(*args)

        return kernel


def timed(contenders, **keywords):
    return compare(contenders, (X,), **{"reference": np.sin, "seed": 0, **keywords})
