import threading
from collections.abc import Callable


def in_background(work: Callable[[], None]) -> None:
    """In a thread that can be left behind: nothing interrupts a read from a stalled file system."""
    try:
        threading.Thread(target=work, daemon=True).start()
    except RuntimeError:  # the process limit allows no thread
        work()
