"""The end of a run that has outlasted --deadline in a call that nothing can interrupt, as on a dead mount."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator

from gpudoctor.doctor.exit_codes import ExitCode

# The probes end themselves at the deadline, and their report deserves this long to come out.
_GRACE_SECONDS = 10.0
_LAST_WORDS_SECONDS = 5.0

_speakers: list[Callable[[str], object]] = []


@contextlib.contextmanager
def backstop(deadline: float) -> Iterator[None]:
    timer = _after(deadline + _GRACE_SECONDS, lambda: _give_up(deadline))
    try:
        yield
    finally:
        timer.cancel()


@contextlib.contextmanager
def last_words(speak: Callable[[str], object]) -> Iterator[None]:
    """If the backstop ends the process meanwhile, `speak` is told the reason, and may print a report."""
    _speakers.append(speak)
    try:
        yield
    finally:
        _speakers.remove(speak)


def _give_up(deadline: float) -> None:
    _after(_LAST_WORDS_SECONDS, lambda: os._exit(ExitCode.NO_VERDICT))  # printing may stall too
    reason = f"the --deadline of {deadline:g} s passed, perhaps while a file system did not answer"
    try:
        for speak in _speakers:
            speak(reason)
        os.write(2, f"gpudoctor: {reason}\n".encode())
    finally:
        os._exit(ExitCode.NO_VERDICT)


def _after(seconds: float, action: Callable[[], None]) -> threading.Timer:
    timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), action)
    timer.daemon = True
    with contextlib.suppress(RuntimeError):  # the process limit allows no thread
        timer.start()
    return timer
