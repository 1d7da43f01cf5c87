"""Ctrl-C, SIGTERM and a closed terminal, put off until a step is whole and can be saved."""

import contextlib
import signal
import threading
from collections.abc import Iterator


def stop_signals() -> list[signal.Signals]:
    """Those besides Ctrl-C. Windows has no SIGHUP, and under nohup it stays ignored."""
    known = (getattr(signal, name, None) for name in ("SIGTERM", "SIGHUP", "SIGBREAK"))
    return [number for number in known if number and signal.getsignal(number) != signal.SIG_IGN]


@contextlib.contextmanager
def deferred_interrupts() -> Iterator[threading.Event]:
    """Yields an event that the first signal sets. A second one interrupts at once."""
    requested = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield requested
        return

    def request(number: int, _: object) -> None:
        # A terminal that closes may send its signal twice, and that is no sign of impatience.
        if requested.is_set() and number in (signal.SIGINT, signal.SIGTERM):
            raise KeyboardInterrupt
        requested.set()

    before = {number: signal.signal(number, request) for number in (signal.SIGINT, *stop_signals())}
    try:
        yield requested
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
