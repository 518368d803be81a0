"""Make any text file into chunks in which ASCII is itself and a line ends in a line feed."""

import codecs
import itertools
import re
from collections.abc import Iterable, Iterator

_SAMPLE_BYTES = 1 << 16
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_BINARY_MAGIC = (b"\x7fELF", b"\x89PNG", b"%PDF-", b"\xff\xd8\xff", b"GIF8", b"GGUF", b"\x93NUMPY")
# Without those that terminals use, and Docker's stream header.
_CONTROLS = rb"[\x03-\x06\x0e-\x1a\x1c-\x1f]|\x00+"
_MOST_CONTROLS = 0.04  # random bytes have 0.086


class NotTextError(Exception):
    """The message completes "FILE is ..."."""


def text_chunks(chunks: Iterable[bytes]) -> Iterator[bytes]:
    # A log that was truncated under its writer starts with a hole.
    chunks, first, is_hole = iter(chunks), b"", False
    for first in chunks:
        if not (is_hole := bool(first) and not first.strip(b"\0")):
            break
    wide = wide_encoding(first)
    chunks = itertools.chain([first if wide else first.removeprefix(codecs.BOM_UTF8)], chunks)
    if wide:
        chunks = (text.encode() for text in codecs.iterdecode(chunks, wide, errors="replace"))
    first = next(chunks, b"")
    sample = first.lstrip(b"\0")[:_SAMPLE_BYTES]
    if is_hole or _is_binary(sample):
        raise NotTextError("a binary file, not a log")
    ends_in_returns = b"\n" not in sample and b"\r" in sample and b"%|" not in sample
    is_blank = True
    for chunk in itertools.chain([first], chunks):
        is_blank = is_blank and not chunk.strip()
        chunk = chunk.replace(b"\0", b"") if b"\0" in chunk else chunk
        yield chunk.replace(b"\r", b"\n") if ends_in_returns else chunk
    if is_blank:
        raise NotTextError("empty")


def wide_encoding(start: bytes) -> str | None:
    """UTF-16 or UTF-32, by a byte-order mark or by where the zeros stand."""
    for mark, encoding in _MARKS.items():
        if start.startswith(mark):
            return encoding
    even, odd = start[:4096:2], start[1:4096:2]
    for high, low, encoding in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
        if high.count(0) > len(high) / 2 and low.count(0) < len(low) / 10:
            return encoding
    return None


def _is_binary(sample: bytes) -> bool:
    controls = len(re.findall(_CONTROLS, sample))
    if controls > 8:
        return sample.startswith(_BINARY_MAGIC) or controls > _MOST_CONTROLS * len(sample.replace(b"\0", b""))
    return sample.startswith(_BINARY_MAGIC) or controls > len(sample) / 5


def decode(line: bytes) -> str:
    """Line by line, because one log often mixes its programs' encodings."""
    try:
        return line.decode()
    except UnicodeDecodeError:
        lenient = line.decode(errors="replace")
    if len(re.findall("[^\0-\x7f]", lenient)) > 2 * lenient.count("\ufffd"):
        return lenient
    if re.search(rb"[\x81-\xfe](?:[\x80-\xfe]|[0-9][\x81-\xfe])", line):
        return line.decode("gb18030", errors="replace")
    return line.decode("cp1252", errors="replace")
