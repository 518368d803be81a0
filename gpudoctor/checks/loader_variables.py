"""Fix entries that take a file or a folder out of LD_PRELOAD or LD_LIBRARY_PATH."""

import os
import re
import shlex

from gpudoctor.model.snapshot import Snapshot

_SEPARATORS = {"LD_PRELOAD": "[ :]", "LD_LIBRARY_PATH": "[:;]"}


def take_out(snapshot: Snapshot, variable: str, culprit: str) -> str | None:
    """The fix that leaves the variable its other entries. None if no entry is seen to be the culprit."""
    entries = re.split(_SEPARATORS[variable], snapshot.host.variables.get(variable, ""))
    kept = [entry for entry in entries if not _leads_to(entry, culprit)]
    if kept == entries:
        return None
    value = ":".join(filter(None, kept))
    command = f"export {variable}={shlex.quote(value)}" if value else f"unset {variable}"
    return step_with_paths(take_out_words(variable, culprit), command)


def take_out_words(variable: str, culprit: str) -> str:
    return f"Take {culprit} out of {variable}, here and wherever it is set"


def _leads_to(entry: str, path: str) -> bool:
    entry, path = os.path.normpath(entry), os.path.normpath(path)
    return path == entry or (not os.path.isabs(entry) and path.endswith(f"/{entry}"))


def step_with_paths(words: str, *commands: str) -> str:
    """After a line break in a path, the rest of it would pass for a command to copy."""
    lines = (words, *commands)
    return "\n".join(lines) if all(map(str.isprintable, lines)) else repr(words)
