"""SIGTERM and SIGHUP as an exception, so that workers are killed and drafts removed on the way out."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Iterator
from typing import NoReturn

_ENDINGS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
_RETRY_SECONDS = 0.01


class Terminated(BaseException):
    """Its argument is the signal."""


@contextlib.contextmanager
def raising_terminated() -> Iterator[None]:
    sys.unraisablehook = _send_again
    _replace_handlers(signal.SIG_DFL, _raise_terminated)
    try:
        yield
    finally:
        _replace_handlers(_raise_terminated, signal.SIG_DFL)


def signal_behind(error: BaseException | None) -> BaseException | None:
    """Python turns an exception into another kind if it strikes while a class or a C module is made."""
    while error and not isinstance(error, Terminated | KeyboardInterrupt):
        error = error.__cause__ or error.__context__
    return error


def _replace_handlers(old: "signal._HANDLER", new: "signal._HANDLER") -> None:
    for number in _ENDINGS:
        if signal.getsignal(number) == old:
            signal.signal(number, new)


def _raise_terminated(number: int, _frame: object) -> NoReturn:
    signal.signal(number, signal.SIG_DFL)  # a second one ends us at once
    raise Terminated(number)


def _send_again(unraisable: "sys.UnraisableHookArgs") -> None:
    """Python prints and drops an exception that strikes in a finaliser, of which every import runs one."""
    error = unraisable.exc_value
    if isinstance(error, Terminated):
        number = error.args[0]
        signal.signal(number, _raise_terminated)
    elif isinstance(error, KeyboardInterrupt):
        number = signal.SIGINT
    else:
        sys.__unraisablehook__(unraisable)
        return
    try:
        threading.Timer(_RETRY_SECONDS, os.kill, (os.getpid(), number)).start()
    except RuntimeError:  # the process limit allows no thread
        os._exit(128 + number)
