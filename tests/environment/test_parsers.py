"""Whatever the bytes, a reader gives an answer or its own error."""

import contextlib
import struct
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpudoctor.probes.environment.distributions import Distribution
from gpudoctor.probes.loader import identity
from gpudoctor.probes.loader.cache import Cache, DamagedCacheError
from gpudoctor.probes.loader.elf import DamagedError, read_elf
from gpudoctor.probes.loader.fatbin import read_gpu_code
from gpudoctor.probes.loader.symbols import Names, SymbolTable, gnu_hash
from tests.environment.elves import compiled, fat_binary
from tests.support import lab

quick = settings(derandomize=True, deadline=None, database=None, max_examples=400)
edits = st.lists(
    st.tuples(st.integers(0, 1 << 16), st.sampled_from([b"\0", b"\xff", b"\xff" * 8, b"\1", b"\0" * 8])),
    max_size=12,
)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parsers")
    other = compiled(folder / "libother.so", versions={"OTHER_1": ["there"]})
    text = fat_binary(["sm_80", "compute_90"], ["sm_100f"])
    flags = ["-Wl,-z,noseparate-code,-z,norelro,-s"]  # small, so that most edits hit a table
    return compiled(
        folder / "libx.so",
        versions={"X_1": ["cuInit"]},
        uses=["there"],
        links=[other],
        text=text,
        flags=flags,
    )


def edited(content, changes):
    content = bytearray(content)
    for position, replacement in changes:
        position %= len(content)
        content[position : position + len(replacement)] = replacement
    return bytes(content)


def read_everything(path):
    elf = read_elf(str(path))
    code = read_gpu_code(elf)
    (
        identity.is_stub(elf),
        identity.forward_compatibility_note(elf),
        identity.stated_version(elf, "libnccl.so"),
    )
    with elf.reading() as reader:
        table = SymbolTable(elf, reader)
        return (
            code.targets.value,
            table.imports(),
            list(table.definitions(Names([b"cuInit"]))),
            table.relocated(),
        )


def test_a_whole_library(library):
    targets, (needed,), (defined,), relocated = read_everything(library)
    assert targets == ["sm_80", "sm_100f", "compute_90"]
    assert (needed[:2], defined[:2], needed.position in relocated) == (
        (b"there", "OTHER_1"),
        (b"cuInit", "X_1"),
        True,
    )


@quick
@given(changes=edits, kept=st.one_of(st.none(), st.integers(0, 4000)))
def test_a_damaged_library(library, changes, kept):
    path = library.with_name("damaged.so")
    path.write_bytes(edited(library.read_bytes(), changes)[:kept])
    with contextlib.suppress(DamagedError):
        assert len(read_everything(path)) == 4


@quick
@given(st.binary(max_size=1500))
def test_the_hash_is_glibcs(name):
    expected = 5381
    for byte in name:
        expected = (expected * 33 + byte) & 0xFFFFFFFF
    assert gnu_hash(name) == expected


_CACHE = (
    b"glibc-ld.so.cache1.1".ljust(20)
    + struct.pack("<I24x", 1)
    + struct.pack("<iII4xQ", 0x303, 77, 72, 0)
    + b"/lib/libx.so\0"
)


@quick
@given(changes=edits, kept=st.one_of(st.none(), st.integers(0, 90)), old=st.booleans())
def test_a_damaged_cache(changes, kept, old):
    whole = (b"ld.so-1.7.0\0" + bytes(4) if old else b"") + _CACHE
    assert Cache(whole, 62).lookup("libx.so", []) == ["/lib/libx.so"]
    with contextlib.suppress(DamagedCacheError):
        assert len(Cache(edited(whole, changes)[:kept], 62).lookup("libx.so", ["tls"])) <= 1


@quick
@given(changes=edits)
def test_a_damaged_record(library, changes):
    folder = library.with_name("x-1.dist-info")
    folder.mkdir(exist_ok=True)
    whole = b'\xef\xbb\xbfx/lib/libx.so.1,sha256=abc,12\r\n"x/a,b.so",sha256=def,3\r\nx/so.py,,\r\n'
    (folder / "RECORD").write_bytes(edited(whole, changes))
    distribution = Distribution("x", "1", str(folder.parent), str(folder))
    sizes = {path: entry.size for path, entry in distribution.libraries.items()}
    assert changes or (sizes, distribution.damage) == ({"x/lib/libx.so.1": 12, "x/a,b.so": 3}, None)


def test_a_real_nccl():
    nccl = read_elf(str(lab.real_nccl()))
    assert identity.stated_version(nccl, "libnccl.so.2") == ("2.27.7", "12.9")
    code = read_gpu_code(nccl)
    assert ({"sm_70", "sm_90", "sm_120"} <= set(code.targets.value), code.ptx) == (True, (8, 8))
    assert Path(code.targets.origin) == lab.real_nccl()


@pytest.mark.parametrize("line", ["a/libb.so.1,sha256=c,7", '"a/libb.so.1","sha256=c","7"'])
def test_a_record_may_quote_its_fields(tmp_path, line):
    folder = tmp_path / "a-1.dist-info"
    folder.mkdir()
    (folder / "RECORD").write_text(line + "\r\n")
    assert Distribution("a", "1", str(tmp_path), str(folder)).libraries == {"a/libb.so.1": ("sha256=c", 7)}
