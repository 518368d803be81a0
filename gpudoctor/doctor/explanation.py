"""Explain logs, with a machine's help if there is one."""

import dataclasses
import os
import shlex
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from gpudoctor.diagnosis.log.explain import diagnose_log
from gpudoctor.diagnosis.log.settling import level_for, settle
from gpudoctor.doctor.output.progress import Progress
from gpudoctor.logs.events import Log
from gpudoctor.logs.intake import read_bytes, read_paths
from gpudoctor.model.explain_report import ExplainReport
from gpudoctor.model.report import verdict
from gpudoctor.model.snapshot import Snapshot

if TYPE_CHECKING:
    from gpudoctor.doctor.examination.session import Request


def explain_paths(
    paths: Sequence[str | os.PathLike[str]],
    *,
    snapshot: Snapshot | None = None,
    live: bool = False,
    request: "Request | None" = None,
    names: Mapping[str, str] | None = None,
    progress: Progress = lambda _: None,
) -> ExplainReport:
    """Files, folders or "-", read as one run.

    `live` examines this machine as `request` asks, at the level that the suspects need. `names` gives a
    path another name in the evidence.
    """
    report = _explain(read_paths(paths, names or {}, progress), snapshot, live, request, progress)
    if not names and "-" not in paths:
        again = f"--live {shlex.join(map(os.fsdecode, paths))}"
        for finding in report.findings if len(paths) <= 4 else ():
            finding.fix = [step.replace("--live LOG", again) for step in finding.fix]
    return report


def explain_text(
    text: str | bytes,
    name: str = "text",
    *,
    snapshot: Snapshot | None = None,
    live: bool = False,
    request: "Request | None" = None,
    progress: Progress = lambda _: None,
) -> ExplainReport:
    """The same for a log that is in memory."""
    data = text.encode(errors="replace") if isinstance(text, str) else text
    return _explain(read_bytes(data, name), snapshot, live, request, progress)


def _explain(
    log: Log, snapshot: Snapshot | None, live: bool, request: "Request | None", progress: Progress
) -> ExplainReport:
    diagnosis = diagnose_log(log, snapshot)
    if live and not snapshot:
        from gpudoctor.doctor.examination.schedule import examine
        from gpudoctor.doctor.examination.session import Request

        session = examine(dataclasses.replace(request or Request(), level=level_for(diagnosis)), progress)
        if session.interrupted:
            raise KeyboardInterrupt
        snapshot = session.snapshot
        diagnosis = diagnose_log(log, snapshot)
    findings = diagnosis.findings
    if snapshot:
        from gpudoctor.diagnosis.machine import judge_machine
        from gpudoctor.diagnosis.selection import Selection

        findings = settle(diagnosis, snapshot, judge_machine(snapshot, Selection()))
        for finding in findings:
            finding.fix = [step for step in finding.fix if "explain --live" not in step]
    return ExplainReport(
        command="explain",
        status=verdict(findings),
        findings=findings,
        gpus=snapshot.gpus if snapshot else [],
        first_rank=diagnosis.first_rank,
    )
