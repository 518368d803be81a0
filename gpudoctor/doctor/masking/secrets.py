"""Tokens, passwords and keys: known by their name, their place in a URL, or their shape."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import TypeVar

from gpudoctor.doctor.masking.common_words import COMMON_WORDS
from gpudoctor.doctor.masking.walk import any_of, rewritten, strings

T = TypeVar("T")

MASK = "REDACTED"

_PLACEHOLDERS = ("password", "disabled", "required", "optional", "internal", "external")
_MOST_LOOSE_SECRETS = 1000

_SECRET_NAME = (
    r"(?i)(?:TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL|APIKEY|COOKIE|AUTHORIZATION)S?(?![A-Z])"
    r"|(?:^|_)(?:KEYS?|PASS|PAT|AUTH|CREDS?|DSN|WEBHOOK|SIGNATURE|JWT|BEARER)(?:_|$)|_PWD?$"
)
_HARMLESS_VALUE = r"(?i)\d{0,6}|true|false|yes|no|on|off|none|null"
_VALUE = r"""(?:\\?"(?P<a>[^"\n]{1,4096}?)\\?"|'(?P<b>[^'\n]{1,4096})'|(?P<c>[^\s"'\\\x1b][^\s"'\x1b]*))"""
_NAME_IN_TEXT = (
    r"(?i:(?:api|access|secret|private|auth|license|account|signing|master|ssh)[_-]?key"
    r"|(?<!pad_)(?<!eos_)(?<!bos_)(?<!unk_)(?<!sep_)(?<!cls_)token|secret|passw(?:or)?d|passphrase|credentials?)"
    r"(?:_[A-Z0-9_]{1,40})?|_(?:KEY|PASS|PAT|AUTH|PWD|CREDS)"
)
# Each pattern, after the lower-case words of which a text must hold one for it to be tried.
_PATTERNS = (
    (("://",), r"://(?P<a>[^\s/]{1,4096}|[^\s/:@]{1,256}:(?![0-9]+/)[^\s@]{1,256})@"),
    (("://",), r"[?&][\w.-]{1,64}=(?P<a>[^\s&#\"'\x1b]+)"),
    (("hooks",), r"(?:hooks\.slack\.com/services|/api/webhooks)/(?P<a>[\w/-]+)"),
    (("@",), r"(?<![\w.:/-])[\w.-]{1,64}:(?!//)(?P<a>[^\s:@/]{3,256})@(?!sha256)[\w-]+[.:/]"),
    (
        ("key", "token", "secret", "pass", "cred", "_pat", "_auth", "_pwd"),
        rf"""(?:{_NAME_IN_TEXT})(?:=(?!=)| = |\\?["']: ?){_VALUE}""",
    ),
    (
        ("key", "token", "secret", "pass", "cred"),
        rf"(?:{_NAME_IN_TEXT})(?::| is| set (?:by environment )?to) +"
        r"(?P<a>(?=\S{0,80}\d)[^\s\"'\x1b]{8,})",
    ),
    (("--",), rf"--[\w-]{{0,30}}(?:token|password|secret|api[_-]key) +(?!-){_VALUE}"),
    (
        ("bearer", "authorization"),
        r"(?i)(?:bearer|authorization\W{1,4}(?:basic|token)) +(?P<a>[\w.~+/=-]{8,})",
    ),
    (("private key",), r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----(?P<a>[\w\s+/=\\]+)"),
    (
        ("hf_", "gh", "github_pat", "glpat", "sk-", "xox", "nvapi", "akia", "asia", "aiza", "eyj", "pypi-"),
        r"(?<![A-Za-z0-9])(?P<a>(?:hf|gh[pousr])_[A-Za-z0-9]{20,}|(?:github_pat_|glpat-|nvapi-|AIza)[\w-]{20,}"
        r"|(?:sk-|xox[a-z]-|pypi-Ag)(?=[\w-]{0,80}[A-Z0-9])[\w-]{20,}|A[KS]IA[A-Z0-9]{16}"
        r"|eyJ[\w-]{8,2000}\.[\w-]{8,8000}\.[\w-]*)",
    ),
)
_OPAQUE_VALUE = r"(?!GPU-|MIG-)(?=.*\d)(?=.*[a-z])[A-Za-z0-9+=_-]{0,200}?[A-Za-z0-9+]{24}[A-Za-z0-9+=_-]*"


def without_secrets(value: T, variables: Mapping[str, str] = os.environ) -> T:
    """A copy of a record or a text. A secret seen once, or in `variables`, goes wherever else it stands."""
    texts = set(strings(value))
    found = {secret for name, text in (*variables.items(), *texts) for secret in _secrets_in(name, text)}
    distinctive = list(filter(_is_distinctive, found))
    loose = re.compile(any_of(distinctive, most=_MOST_LOOSE_SECRETS))

    def rewrite(name: str, text: str) -> str:
        if _is_secret_variable(name, text):
            return MASK
        edges = [0, *(edge for span in _spans(text) for edge in span), len(text)]
        text = MASK.join(text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
        return loose.sub(MASK, text) if distinctive else text

    return rewritten(value, rewrite) if found else value


def _secrets_in(name: str, text: str) -> Iterator[str]:
    if _is_secret_variable(name, text):
        yield text
        yield from text.splitlines()
    for start, end in _spans(text):
        yield text[start:end]
        yield text[start:end].partition(":")[2]  # the password of user:password


def _is_secret_variable(name: str, text: str) -> bool:
    if not name[:1].isupper() or re.fullmatch(_HARMLESS_VALUE, text):
        return False
    if re.search(_SECRET_NAME, name):
        return not re.search(r"_(FILE|PATH|DIR|SOCK)$", name)
    return name.startswith(("CUDA", "NCCL", "NVIDIA", "TORCH", "UCX", "FI_")) and bool(
        len(text) < 4096 and re.fullmatch(_OPAQUE_VALUE, text)
    )


def _spans(text: str) -> list[tuple[int, int]]:
    """Where the secrets are, in order and with no overlap."""
    lower = text.lower()
    spans = sorted(
        match.span(match.lastgroup or 0)
        for words, pattern in _PATTERNS
        if any(word in lower for word in words)
        for match in re.finditer(pattern, text)
        if not re.fullmatch(_HARMLESS_VALUE, match[match.lastgroup or 0]) or "pass" in match[0].lower()
    )
    merged: list[tuple[int, int]] = []
    for start, end in spans:
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return merged


def _is_distinctive(secret: str) -> bool:
    """Not a short word, a placeholder or a path, which would take innocent text with it."""
    is_mixed = bool(re.search("[A-Za-z]", secret) and re.search("[0-9]", secret))
    is_common = secret.lower() in COMMON_WORDS or secret.lower() in _PLACEHOLDERS
    return len(secret) >= (6 if is_mixed else 8) and not is_common and not re.match(r"/[a-z]+(/|$)", secret)
