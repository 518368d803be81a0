from collections.abc import Collection


class InputError(Exception):
    """A wrong call, or input that cannot be read. The message is one line and names the cause."""


def suggestion(name: str, choices: Collection[str], otherwise: str = "") -> str:
    """The end of an `InputError` for a name that is not among the choices."""
    import difflib  # only a wrong call pays for it

    close = difflib.get_close_matches(name.lower(), choices, n=1)
    return f"did you mean {close[0]}?" if close else otherwise or f"choose from {', '.join(choices)}"
