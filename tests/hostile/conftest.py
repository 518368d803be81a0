from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support import processes
from tests.support.standin import Standin, bare_python

LOG = "step 100 loss 0.3 – ok\nRuntimeError: CUDA error: misaligned address 未对齐\n"


@dataclass
class Scene:
    """A sound stand-in with two GPUs, a failed job's log, and a snapshot."""

    folder: Path
    machine: Standin

    @property
    def commands(self):
        """Every command, with the exit code that it gives on a friendly machine."""
        python = ("--python", str(bare_python()))
        log, snapshot = str(self.folder / "job.log"), str(self.folder / "snapshot.json")
        return {
            "check": (["check", *python], 0),
            "nccl-test": (["nccl-test", *python], 0),
            "explain": (["explain", log], 1),
            "libs": (["libs", str(self.machine.folder / "libcuda.so.1"), *python], 0),
            "matrix": (["matrix", "driver", "535"], 0),
            "causes": (["causes", "gpu-faulty"], 0),
            "schema": (["schema", "report"], 0),
            "snapshot": (["snapshot", "--level", "static", "-o", "/dev/null", *python], 0),
            "report": (["report", log], 1),
            "diff": (["diff", snapshot, snapshot], 0),
            "run": (["run", "--", "/bin/sh", "-c", "exit 7"], 7),
        }

    def run(self, name, *extra, **options):
        (command, *arguments), _ = self.commands[name]
        done = self.machine.run(command, *extra, *arguments, **options)
        assert "Traceback" not in done.err + done.out, f"{name}: {done.err}{done.out}"
        assert processes.none_left(self.folder), name
        return done

    def assert_all_as_usual(self, **options):
        """Run every command, and give what each printed."""
        results = {name: self.run(name, **options) for name in self.commands}
        odd = {name: done for name, done in results.items() if done.code != self.commands[name][1]}
        assert not odd, odd
        return results


@pytest.fixture(scope="session")
def saved_snapshot(tmp_path_factory):
    folder = tmp_path_factory.mktemp("snapshot")
    assert Standin(folder).run("snapshot", "-o", folder / "snapshot.json").code == 0
    return (folder / "snapshot.json").read_bytes()


@pytest.fixture
def make_scene(saved_snapshot):
    def make(folder):
        machine = Standin(folder, parts=("cuda", "nvml", "nccl"))
        (folder / "job.log").write_text(LOG, encoding="utf-8")
        (folder / "snapshot.json").write_bytes(saved_snapshot)
        return Scene(folder, machine)

    return make


@pytest.fixture
def scene(make_scene, tmp_path):
    return make_scene(tmp_path)
