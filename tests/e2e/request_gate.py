"""Stops chosen requests at the proxy, so that a test can act while a step is certainly under way."""

import threading


class RequestGate:
    """Holds the requests that `should_hold` picks until the `with` block ends, and then lets all requests pass."""

    def __init__(self, proxy, should_hold):
        self.held = []
        self._should_hold = should_hold
        self._opened = threading.Event()
        proxy.intercept = self._intercept

    def _intercept(self, request):
        if self._should_hold(request):
            self.held.append(request)
            self._opened.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._opened.set()
