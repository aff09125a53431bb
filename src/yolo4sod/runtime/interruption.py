"""Lets Ctrl-C wait for a good moment."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def deferred_interruption() -> Iterator[Callable[[], bool]]:
    """Gives a call that tells if Ctrl-C was pressed. It is raised at the end, or by a second press.

    Other threads, and programs with a handler of their own, are left as they are.
    """
    usual, pressed = signal.default_int_handler, threading.Event()
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or signal.getsignal(signal.SIGINT) is not usual:
        yield pressed.is_set
        return

    def note(*_: object) -> None:
        pressed.set()
        signal.signal(signal.SIGINT, usual)

    signal.signal(signal.SIGINT, note)
    try:
        yield pressed.is_set
    finally:
        signal.signal(signal.SIGINT, usual)
    if pressed.is_set():
        raise KeyboardInterrupt
