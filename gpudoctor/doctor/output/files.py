"""Writing the user's files without losing anything."""

import contextlib
import errno
import os
import sys
from pathlib import Path
from typing import TextIO

from gpudoctor.doctor.output.streams import write
from gpudoctor.model.errors import InputError


def require_writable(path: Path) -> None:
    """Refuse before the work, not after it."""
    folder = os.path.dirname(os.path.realpath(path))
    if os.path.isdir(path):
        raise InputError(f"cannot write {path}: {os.strerror(errno.EISDIR)}")
    if not os.path.exists(path) and not os.path.isdir(folder):
        raise InputError(f"cannot write {path}: there is no folder {folder}")
    place = path if os.path.exists(path) else folder
    if not os.access(place, os.W_OK):
        is_read_only = hasattr(os, "statvfs") and os.statvfs(place).f_flag & os.ST_RDONLY
        raise InputError(f"cannot write {path}: {os.strerror(errno.EROFS if is_read_only else errno.EACCES)}")


def write_file(path: Path, text: str) -> None:
    """Replace the file whole or not at all. A device, a pipe or a mounted file is written in place."""
    data = text.encode(errors="backslashreplace")
    try:
        if stream := _standard_stream(path):
            write(text, stream)
        elif (os.path.exists(path) and not os.path.isfile(path)) or not _replaced(path, data):
            path.write_bytes(data)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error


def _standard_stream(path: Path) -> TextIO | None:
    """/dev/stdout may be a link to the job's log, which must not be replaced."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with contextlib.suppress(OSError, ValueError):
            if os.path.samestat(os.stat(path), os.fstat(stream.fileno())):
                return stream
    return None


def _replaced(path: Path, data: bytes) -> bool:
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".gpudoctor-{os.urandom(6).hex()}.tmp")
    try:
        with open(draft, "xb") as file:
            with contextlib.suppress(FileNotFoundError):
                draft.chmod(target.stat().st_mode & 0o777)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        if error.errno in (errno.EBUSY, errno.EACCES, errno.EPERM, errno.EROFS) and os.path.isfile(target):
            return False
        raise
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
    return True
