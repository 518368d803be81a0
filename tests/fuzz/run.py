"""Fuzz one parser with atheris, outside CI: python -m tests.fuzz.run TARGET [SECONDS] [CORPUS...]

An input that raises, takes 30 s or needs 2 GB is saved in `crashes/`, where the tests replay it.
"""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["gpudoctor"]):
    from tests.fuzz.targets import CRASHES, TARGETS


def main(name, seconds="600", *more_corpora):
    folder = Path(tempfile.mkdtemp(prefix="gpudoctor-fuzz-"))
    target, corpus = TARGETS[name](folder), folder / "corpus"
    corpus.mkdir()
    for number, seed in enumerate(target.seeds()):
        (corpus / str(number)).write_bytes(seed)
    CRASHES.mkdir(exist_ok=True)
    limits = [f"-max_total_time={seconds}", "-timeout=30", "-rss_limit_mb=2048"]
    limits.append(f"-max_len={getattr(target, 'longest', 32768)}")
    if hasattr(target, "words"):
        escaped = ("".join(f"\\x{byte:02x}" for byte in word.encode()) for word in target.words())
        (folder / "words").write_text("".join(f'"{word}"\n' for word in escaped))
        limits.append(f"-dict={folder / 'words'}")
    output = [f"-artifact_prefix={CRASHES}/{name}-", "-print_final_stats=1"]
    atheris.Setup([sys.argv[0], *limits, *output, str(corpus), *more_corpora], target.parse)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
