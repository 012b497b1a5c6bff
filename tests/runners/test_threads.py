"""The pool of threads."""

import signal
import threading
import time

import pytest

from leastwise.runners.threads import Threads


def test_a_signal_that_reaches_a_working_thread_ends_the_wait_for_it():
    is_interrupted, were_released = threading.Event(), []

    def work(number):
        if number == 0:
            time.sleep(0.3)  # until the caller waits
            signal.pthread_kill(threading.get_ident(), signal.SIGUSR1)
        were_released.append(is_interrupted.wait(30))

    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    with Threads(2) as runner:
        with pytest.raises(KeyboardInterrupt):
            list(runner.map(work, [0, 1], "Waiting"))
        is_interrupted.set()
    signal.signal(signal.SIGUSR1, before)
    assert were_released == [True, True]
