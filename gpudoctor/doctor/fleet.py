"""Reading many snapshots for `diff`."""

import contextlib
import gc
import multiprocessing
import os
import signal
import sys
from multiprocessing.pool import Pool
from pathlib import Path

from gpudoctor.diagnosis.differences.profile import Profile, profile_of
from gpudoctor.diagnosis.machine import judge_machine
from gpudoctor.doctor.backstop import last_words
from gpudoctor.doctor.gate.replay import selection_of
from gpudoctor.doctor.output.progress import Progress
from gpudoctor.doctor.snapshot_file import blaming_edits, load_snapshot
from gpudoctor.model.errors import InputError

_BATCH = 25
_MOST_READERS = 8


def read_profiles(paths: list[Path], progress: Progress) -> list[Profile]:
    files = [file for path in paths for file in _files_in(path)]
    if len(files) < 2:
        raise InputError("diff needs two snapshots or more; take one with: gpudoctor snapshot -o FILE")
    gc.freeze()  # spares the forked readers from copying our memory
    profiles = []
    with _readers(len(files)) as pool, last_words(lambda _: pool.terminate() if pool else None):
        for profile in pool.imap(_profile, files, _BATCH) if pool else map(_profile, files):
            profiles.append(profile)
            if len(profiles) % _BATCH == 0:
                progress(f"read {len(profiles)} of {len(files)} snapshots")
    return profiles


def _readers(count: int) -> contextlib.AbstractContextManager[Pool | None]:
    """Judging a snapshot takes some milliseconds, so a fleet is shared among the cores."""
    if sys.platform == "linux":
        processes = min(len(os.sched_getaffinity(0)), count // (2 * _BATCH), _MOST_READERS)
        with contextlib.suppress(OSError, RuntimeError):  # no /dev/shm, or a low limit on processes
            if processes > 1:
                return multiprocessing.get_context("fork").Pool(processes, _leave_signals_to_the_parent)
    return contextlib.nullcontext()


def _leave_signals_to_the_parent() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGPIPE):
        signal.signal(number, signal.SIG_DFL)


def _files_in(path: Path) -> list[Path]:
    if not os.path.isdir(path):
        return [path]
    try:
        files = sorted(each for each in path.iterdir() if each.suffix == ".json" and each.name[0] != ".")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if not files:
        raise InputError(f"{path} holds no file whose name ends in .json")
    return files


def _profile(file: Path) -> Profile:
    snapshot = load_snapshot(file)
    taken = selection_of(snapshot)
    with blaming_edits(snapshot, file):
        findings = [finding for finding in judge_machine(snapshot, taken) if finding.check not in taken.skip]
        return profile_of(snapshot, findings, str(file))
