import os
import stat
from pathlib import Path

_LONGEST_TEXT_BYTES = 4 * 1024 * 1024


def read_text(path: Path) -> str | None:
    """A small regular file's text, or None. A FIFO or a device in its place is not waited for."""
    try:
        descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_NONBLOCK", 0))
    except OSError:
        return None
    try:
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            return None
        with open(descriptor, "rb", closefd=False) as file:
            return (file.read(_LONGEST_TEXT_BYTES) or b"").decode(errors="replace")
    except OSError:
        return None
    finally:
        os.close(descriptor)


def names_in(folder: str | Path) -> list[str] | None:
    """Its entries in order, or None if it cannot be listed."""
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return None


def list_folder(path: Path) -> list[Path] | None:
    names = names_in(path)
    return None if names is None else [path / name for name in names]
