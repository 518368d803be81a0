"""Commands that change which copy of a library the loader finds."""

import os
import shlex

from gpudoctor.checks.loader_variables import step_with_paths, take_out, take_out_words
from gpudoctor.model.loader import Rule
from gpudoctor.model.snapshot import Snapshot


def search_first(*paths: str) -> str:
    folders = shlex.quote(":".join(dict.fromkeys(map(os.path.dirname, paths))))
    return f'export LD_LIBRARY_PATH={folders}"${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"'


def stop_loading(snapshot: Snapshot, path: str, rule: Rule) -> str:
    """A fix entry that undoes whatever leads the loader to this file."""
    folder = os.path.dirname(path)
    if rule in ("LD_PRELOAD", "LD_LIBRARY_PATH"):
        culprit = path if rule == "LD_PRELOAD" else folder
        # There is no command if a token such as $LIB hides the entry.
        return take_out(snapshot, rule, culprit) or step_with_paths(take_out_words(rule, culprit))
    if rule == "ld.so.preload":
        return step_with_paths(f"Take {path} out of /etc/ld.so.preload (needs root)")
    if rule == "ld.so.cache":
        return step_with_paths(
            f"Take {folder} out of the file that lists it, and rebuild the cache (needs root)",
            f"grep -r {shlex.quote(folder)} /etc/ld.so.conf.d",
            "sudo ldconfig",
        )
    return step_with_paths(f"Move {path} out of the way")
