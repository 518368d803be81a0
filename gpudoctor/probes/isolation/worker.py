"""The parent's handle on one child process. `workers.channel` is the other end."""

import contextlib
import json
import os
import signal
import subprocess
import time
from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

from gpudoctor.model.experiment import Outcome, WorkerRun
from gpudoctor.probes.isolation.job import Job
from gpudoctor.probes.workers.channel import REQUEST_FD_VARIABLE, RESULT_FD_VARIABLE, SHORTAGES

T = TypeVar("T")

# A busy machine may start Python slowly, and a short --timeout is aimed at the driver, not at that.
_START_SECONDS = 10.0
_KEPT_OUTPUT_BYTES = 128 * 1024  # of the start, and again of the end
_LONGEST_MESSAGE_BYTES = 64 * 1024 * 1024
_OUTSIDE_SIGNALS = ("SIGKILL", "SIGTERM", "SIGINT", "SIGHUP", "SIGXCPU")


class WorkerError(Exception):
    """A worker's own Python code raised: a bug in gpudoctor, not a fault of the machine."""


class Worker:
    def __init__(self, job: Job, step_seconds: float) -> None:
        self.results: dict[str, Any] = {}
        self.step = ""
        self.outcome: Outcome | None = None
        self.process: subprocess.Popen[bytes] | None = None
        self._step_seconds = step_seconds
        self._detail = ""
        self._head = self._tail = self._unparsed = b""
        self._output_was_cut = False
        self._pipes: dict[str, int] = {}
        self._begin_step("", max(step_seconds, _START_SECONDS), blameless=True)
        try:
            self._spawn(job)
        except OSError as error:
            self.end("starved" if error.errno in SHORTAGES else "unstarted", error.strerror or str(error))
        else:
            self.send(job.request)

    @property
    def running(self) -> bool:
        return self.outcome is None

    @property
    def run(self) -> WorkerRun:
        gap = b"\n[...]\n" if self._output_was_cut else b""
        output = (self._head + gap + self._tail).decode(errors="replace")
        step = "" if self.outcome == "finished" else self.step
        return WorkerRun(self.outcome or "stopped", step, self._detail, output)

    def read_as(self, record: type[T], **known: Any) -> T:
        """The results so far and how the run ended, as a model record that has a `run` field."""
        fields = {**self.results, **known, "run": msgspec.to_builtins(self.run)}
        return msgspec.convert(fields, record, str_keys=True)

    @property
    def readable_pipes(self) -> list[int]:
        return [self._pipes[name] for name in ("results", "output") if name in self._pipes]

    @property
    def is_exiting(self) -> bool:
        return self.running and "results" not in self._pipes

    def send(self, message: Mapping[str, Any]) -> None:
        """Messages must fit a pipe's buffer (64 kB), so that a stuck child never blocks us."""
        if self.running:
            with contextlib.suppress(BrokenPipeError):
                os.write(self._pipes["requests"], json.dumps(message).encode() + b"\n")

    def poll(self) -> None:
        """Take in what the child has written, and notice its exit or its time running out."""
        if not self.running or self.process is None:
            return
        # Not reaped yet, so that its process group's id cannot be reused before `end` kills the group.
        exited = os.waitid(os.P_PID, self.process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        self._read_output()
        self._read_messages()
        if exited:
            self.end(*_how_it_exited(exited.si_code, exited.si_status))
        elif time.monotonic() > self._step_ends:
            self.end("slow" if self._blameless else "hung", f"no answer in {self._allowed:g} s")

    def end(self, outcome: Outcome, detail: str = "") -> None:
        """Kill the child and all that it started. The first outcome given stands."""
        if not self.running:
            return
        if not self.step and outcome in ("crashed", "exited"):
            outcome = "unstarted"  # it never reached the code under test
        self.outcome, self._detail = outcome, detail
        if self.process:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self._read_output()
        while self._pipes:
            os.close(self._pipes.popitem()[1])

    def _spawn(self, job: Job) -> None:
        with contextlib.ExitStack() as child_ends:
            childs: dict[str, int] = {}
            for name in ("requests", "results", "output"):
                reading, writing = map(_above_standard_streams, os.pipe())
                ours, childs[name] = (writing, reading) if name == "requests" else (reading, writing)
                self._pipes[name] = ours
                child_ends.callback(os.close, childs[name])
                os.set_blocking(ours, False)
            variables = {**os.environ, **job.variables}
            variables[REQUEST_FD_VARIABLE] = str(childs["requests"])
            variables[RESULT_FD_VARIABLE] = str(childs["results"])
            self.process = subprocess.Popen(
                job.command,
                stdin=subprocess.DEVNULL,
                stdout=childs["output"],
                stderr=childs["output"],
                pass_fds=(childs["requests"], childs["results"]),
                env={name: value for name, value in variables.items() if value is not None},
                start_new_session=True,
            )

    def _begin_step(self, name: str, seconds: float, blameless: bool) -> None:
        self.step, self._allowed, self._blameless = name, seconds, blameless
        self._step_ends = time.monotonic() + seconds

    def _read(self, pipe: str) -> bytes:
        """One read empties a pipe, and a child that floods it cannot keep us here."""
        if pipe not in self._pipes:
            return b""
        try:
            data = os.read(self._pipes[pipe], 1 << 20)
        except BlockingIOError:
            return b""
        if not data:
            os.close(self._pipes.pop(pipe))
        return data

    def _read_output(self) -> None:
        data = self._read("output")
        room = _KEPT_OUTPUT_BYTES - len(self._head)
        self._head += data[:room]
        tail = self._tail + data[room:]
        self._output_was_cut |= len(tail) > _KEPT_OUTPUT_BYTES
        self._tail = tail[-_KEPT_OUTPUT_BYTES:]

    def _read_messages(self) -> None:
        *lines, rest = (self._unparsed + self._read("results")).split(b"\n")
        self._unparsed = rest if len(rest) < _LONGEST_MESSAGE_BYTES else b""
        for line in filter(None, lines):
            try:
                # Not msgspec's decoder: a path that is not UTF-8 travels as lone surrogates.
                message = json.loads(line)
            except (ValueError, RecursionError):
                continue  # a library wrote to a descriptor that is not its own
            if isinstance(message, dict):
                self._obey(message)

    def _obey(self, message: dict[str, Any]) -> None:
        if "step" in message:
            seconds = self._step_seconds + message.get("extra_seconds", 0)
            self._begin_step(message["step"], seconds, message.get("blameless", False))
        self.results.update(message.get("report", {}))
        for key, item in message.get("append", {}).items():
            self.results.setdefault(key, []).append(item)
        if "bug" in message:
            raise WorkerError(message["bug"])
        if "starved" in message:
            self.end("starved", message["starved"])
        if message.get("done"):
            self.end("finished")


def _above_standard_streams(descriptor: int) -> int:
    """In a caller that closed one of those, a pipe takes its number, and the child's own would replace it."""
    if descriptor > 2:
        return descriptor
    try:
        return _above_standard_streams(os.dup(descriptor))
    finally:
        os.close(descriptor)


def _how_it_exited(kind: int, status: int) -> tuple[Outcome, str]:
    if kind == os.CLD_EXITED:
        return "exited", f"exit code {status}"
    name = next((member.name for member in signal.Signals if member == status), f"signal {status}")
    return "killed" if name in _OUTSIDE_SIGNALS else "crashed", name
