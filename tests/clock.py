"""A time source for code that takes one as an argument, such as the ledger's `Store`."""

import time


class Clock:
    """A time source that stands still until the test moves it, as in `clock.now += 60`.

    It starts at a whole second, so that sums of times are exact. To move the time of a whole system, use
    `InProcess.skip` instead.
    """

    def __init__(self):
        self.now = float(int(time.time()))

    def __call__(self):
        return self.now
