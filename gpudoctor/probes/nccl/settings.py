"""NCCL's variables, read as NCCL reads them (src/misc/param.cc)."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from gpudoctor.model.nccl_host import Setting
from gpudoctor.probes.files import read_text

_LONGEST_VALUE = 1023


def read_settings(root: Path) -> list[Setting]:
    """The first to set a name wins: the environment, the user's file, then the system's."""
    settings = {
        name: Setting(name, value) for name, value in sorted(os.environ.items()) if name[:5] == "NCCL_"
    }
    for path in filter(None, (_users_file(), root / "etc/nccl.conf")):
        for setting in parse_conf(read_text(path) or "", str(path)):
            settings.setdefault(setting.name, setting)
    return list(settings.values())


def parse_conf(text: str, file: str) -> Iterator[Setting]:
    """NCCL trims nothing, so `export`, spaces, quotes and a carriage return all end up in the setting."""
    if "\0" in text:  # UTF-16: NCCL reads no line of it, so each name is marked as one that it would not know
        text = "\n".join("\ufeff" + line for line in text.replace("\0", "").lstrip("\ufffd").split("\n"))
    # A lone carriage return ends no line for NCCL, so it stays in front of the name that it hides.
    for number, line in enumerate(re.split(r"\n|(?=\r[^\r\n])", text), 1):
        name, equals, value = line.partition("=")
        if equals and "NCCL_" in name and not name.lstrip("\ufeff \t\r").startswith("#"):
            yield Setting(name[:_LONGEST_VALUE], value[:_LONGEST_VALUE], file, number)


def _users_file() -> Path | None:
    import pwd  # not on Windows

    if chosen := os.environ.get("NCCL_CONF_FILE"):
        return Path(chosen)
    try:
        return Path(pwd.getpwuid(os.getuid()).pw_dir, ".nccl.conf")  # NCCL pays no heed to HOME
    except KeyError:
        return None
