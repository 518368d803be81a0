"""Compressed files and archives, known by their first bytes and read as streams."""

import contextlib
import io
import sys
from collections.abc import Callable, Iterator
from typing import IO, Any

from gpudoctor.logs.input.sources import is_log_name
from gpudoctor.model.errors import InputError

FREE_EXPANSION_BYTES = 256 << 20
MOST_EXPANSION = 500  # beyond the free bytes. gzip packs one line, repeated for ever, about 300 to 1
MOST_LAYERS = 4

_ORDINARY_EXPANSION = 30
_HEAD_BYTES = 512
_NO_READER = {b"7z\xbc\xaf": "7-Zip", b"Rar!\x1a": "RAR", b"\x04\x22\x4d\x18": "LZ4", b"\x1f\x9d": "compress"}


class Stream:
    """Bytes whose head can be seen before they are read. Damage ends them early, and is remembered."""

    def __init__(self, name: str, read: Callable[[int], bytes], outer: "Stream | None" = None) -> None:
        self.name = name
        self.file: Stream = outer.file if outer else self  # the outermost layer
        self.damage = ""
        self.delivered = 0
        self.expanded = 0  # of the file: the bytes that all its layers have made
        self._read = read
        self._ended = False
        self.head = self._unread = self._fill(_HEAD_BYTES)

    @property
    def seems_ordinary(self) -> bool:
        """Whether so much of the file has been unpacked, and so little came of it, that it is no bomb."""
        return self.expanded > 4 << 20 and self.expanded < _ORDINARY_EXPANSION * self.delivered

    def read(self, size: int) -> bytes:
        """Short only at the end."""
        start, self._unread = self._unread[:size], self._unread[size:]
        return start + self._fill(size - len(start))

    def _fill(self, size: int) -> bytes:
        parts = []
        while size > 0 and not self._ended:
            parts.append(self._read_some(size))
            size -= len(parts[-1])
            self._ended = not parts[-1]
            self._count(len(parts[-1]))
        return b"".join(parts)

    def _read_some(self, size: int) -> bytes:
        if self.file is self:
            return self._read(size)
        with self.noting_damage():
            return self._read(size)
        return b""

    @contextlib.contextmanager
    def noting_damage(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # decompressors and archive readers raise every kind
            self.file.damage = self.file.damage or str(error) or "it ends too early"

    def _count(self, size: int) -> None:
        self.delivered += size
        file = self.file
        file.expanded += 0 if file is self else size
        if file.expanded > max(FREE_EXPANSION_BYTES, MOST_EXPANSION * file.delivered):
            raise InputError(
                f"{file.name} expands to more than {FREE_EXPANSION_BYTES >> 20} MiB and "
                f"{MOST_EXPANSION} times "
                "its size, which is the limit; if it is a log, decompress it into gpudoctor explain -"
            )


def refuse_early(name: str, file: IO[bytes]) -> None:
    """Unpack the start of a file without reading it, so that one past the limit is refused quickly."""
    start = file.tell()
    outermost = Stream(name, file.read)
    for stream in unpack(outermost, file):
        while stream is not outermost and not outermost.seems_ordinary and stream.read(1 << 20):
            pass
        if outermost.seems_ordinary:
            break
    file.seek(start)


def unpack(stream: Stream, file: IO[bytes] | None = None, depth: int = 0) -> Iterator[Stream]:
    """The plain streams inside, or the stream itself. `file` is the stream's own, if that can seek."""
    for magic, kind in _NO_READER.items():
        if stream.head.startswith(magic):
            raise InputError(f"{stream.name} is a {kind} file; unpack it, and explain what it holds")
    inner = _members(stream, file)
    if inner is None:
        yield stream
        return
    if depth == MOST_LAYERS:
        raise InputError(
            f"{stream.file.name} is packed more than {MOST_LAYERS} times over, which is the limit"
        )
    for member in inner:
        yield from unpack(member, None, depth + 1)


def _members(stream: Stream, file: IO[bytes] | None) -> Iterator[Stream] | None:
    if stream.head.startswith(b"PK\x03\x04"):
        return _zip_members(stream, file)
    if stream.head[257:262] == b"ustar":
        return _tar_members(stream)
    try:
        reader = _decompressor(stream.head, stream)
    except ImportError as error:
        raise InputError(f"cannot decompress {stream.name}: this Python lacks {error.name}") from error
    return iter([Stream(stream.name, reader.read1, stream)]) if reader else None


def _decompressor(head: bytes, packed: Any) -> Any:
    if head.startswith(b"\x1f\x8b"):
        import gzip

        return gzip.GzipFile(fileobj=packed, mode="rb")
    if head.startswith(b"BZh") and head[4:10] in (b"1AY&SY", b"\x17rE8P\x90"):
        import bz2

        return bz2.BZ2File(packed)
    if head.startswith((b"\xfd7zXZ\0", b"\x5d\0\0")):
        import lzma

        return lzma.LZMAFile(packed)
    if head.startswith((b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")):
        if sys.version_info >= (3, 14):
            from compression import zstd

            return zstd.ZstdFile(packed)
        import zstandard

        return zstandard.ZstdDecompressor().stream_reader(packed, read_across_frames=True)
    return None


def _tar_members(stream: Stream) -> Iterator[Stream]:
    import tarfile

    packed: Any = stream
    with stream.noting_damage(), tarfile.open(fileobj=packed, mode="r|", bufsize=1 << 16) as archive:
        for member in archive:
            if member.isfile() and is_log_name(member.name) and (content := archive.extractfile(member)):
                yield Stream(f"{stream.name}/{member.name}", content.read, stream)


def _zip_members(stream: Stream, file: IO[bytes] | None) -> Iterator[Stream]:
    import tempfile
    import zipfile

    if file is None:  # a zip file's index is at its end
        with tempfile.TemporaryFile() as copy:
            copy.writelines(iter(lambda: stream.read(1 << 20), b""))
            yield from _zip_members(stream, copy)
        return
    stream.delivered = file.seek(0, io.SEEK_END)
    with stream.noting_damage(), zipfile.ZipFile(file) as archive:
        for member in archive.infolist():
            if not member.is_dir() and is_log_name(member.filename):
                with archive.open(member) as content:
                    yield Stream(f"{stream.name}/{member.filename}", content.read, stream)
