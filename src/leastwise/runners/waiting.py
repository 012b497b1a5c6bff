"""Calls that may wait long on a network, made so that Ctrl-C need not wait for them."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, wait

from leastwise.runners.runner import R

_PATIENCE = 0.1  # seconds
_this_thread = threading.local()


def give_up_when(ended: threading.Event) -> None:
    """Have this thread stop waiting once the event is set."""
    _this_thread.ended = ended


def interruptibly(call: Callable[[], R]) -> R:
    """What a call returns. It runs in a thread of its own, which nobody has to wait for."""
    outcome: Future[R] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return awaited(outcome)


def awaited(outcome: Future[R]) -> R:
    """Its result. One long wait would miss a signal that came just before, or to another thread."""
    ended = getattr(_this_thread, "ended", None)
    while not wait([outcome], _PATIENCE).done:
        if ended is not None and ended.is_set():
            raise CancelledError
    return outcome.result()
