"""Home folders and user names."""

import contextlib
import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import TypeVar

from gpudoctor.doctor.masking.common_words import COMMON_WORDS
from gpudoctor.doctor.masking.walk import any_of, rewritten, strings

T = TypeVar("T")

_USER_VARIABLES = ("USER", "LOGNAME", "USERNAME", "SUDO_USER", "SLURM_JOB_USER")
_IN_A_HOME = r"(?P<root>/(?:homes?\d{0,2}|[Uu]sers)/|\\Users\\{1,2})(?P<name>[\w][\w.@$-]{0,63})"
# Services and containers have these for a home, and they say nothing of anyone.
_SYSTEM_FOLDER = (
    r"/*|/(home|tmp|dev|dev/null|proc|sys|etc|bin|sbin|lib|usr|usr/s?bin|usr/local|opt|var|run)/*"
)


@dataclass(frozen=True)
class Account:
    names: tuple[str, ...]
    homes: tuple[str, ...]


def own_account() -> Account:
    names = [os.environ.get(variable, "") for variable in _USER_VARIABLES]
    homes = [os.environ.get("HOME", ""), os.environ.get("USERPROFILE", "")]
    with contextlib.suppress(ImportError, KeyError):  # Windows, or a container's user with no entry
        import pwd

        entry = pwd.getpwuid(os.getuid())
        names.append(entry.pw_name)
        homes.append(entry.pw_dir)
    homes = [home for home in homes if os.path.isabs(home)]
    homes = [home.rstrip("/") for home in (*homes, *map(os.path.realpath, homes))]
    homes = [home for home in homes if not re.fullmatch(_SYSTEM_FOLDER, home)]
    return Account(tuple(dict.fromkeys(filter(None, names))), tuple(dict.fromkeys(homes)))


def without_users(value: T, account: Account, spared: Collection[str] = ()) -> T:
    """A copy in which people are user, user2 and so on. A `spared` name goes only from its home's path."""
    seen = sorted({match["name"] for _, text in strings(value) for match in re.finditer(_IN_A_HOME, text)})
    own = [*account.names, *(os.path.basename(home) for home in account.homes)]
    others = [name for name in seen if name not in own]
    # Two homes never become one, which would change which copy of a library wins.
    aliases = dict.fromkeys(own, "user") | {name: f"user{number}" for number, name in enumerate(others, 2)}
    homes = {home: "/home/user" + (f"-{rank}" if rank else "") for rank, home in enumerate(account.homes)}

    def loose(names: Collection[str]) -> list[str]:
        return [name for name in names if name.lower() not in COMMON_WORDS and name not in spared]

    words = [name for name in loose(account.names) if len(name) > 2 and not name.isdigit()]
    pattern = re.compile(
        rf"(?<![\w.-])(?P<home>{any_of(homes)})(?![\w.-]*\w)"
        rf"|{_IN_A_HOME}"
        rf"|(?<=/)(?P<folder>{any_of(loose(aliases))})(?![\w.-]*\w)"
        rf"|(?<![^\W_])(?P<word>{any_of(words)})(?![^\W_])"
    )

    def replace(match: re.Match[str]) -> str:
        if match["home"]:
            return homes[match["home"]]
        return (match["root"] or "") + aliases.get(match["name"] or match[0], "user")

    return rewritten(value, lambda _, text: pattern.sub(replace, text))
