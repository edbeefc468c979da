import time


class Clock:
    """Stands still until a test moves it."""

    def __init__(self):
        self.now = float(int(time.time()))

    def __call__(self):
        return self.now
