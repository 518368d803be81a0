"""The whole answer for one log."""

from dataclasses import dataclass

from gpudoctor.diagnosis.log.case import Case
from gpudoctor.diagnosis.log.circumstances import circumstances_of
from gpudoctor.diagnosis.log.flights import judge_flights
from gpudoctor.diagnosis.log.hangs import find_straggler
from gpudoctor.diagnosis.log.narration import decoding_of, findings_of, words_of
from gpudoctor.diagnosis.log.ranks import first_rank
from gpudoctor.diagnosis.log.refinements import REFINEMENTS
from gpudoctor.diagnosis.log.triage import Failure, cause_of, triage
from gpudoctor.diagnosis.log.versions import as_warning, judge_versions, weigh_versions
from gpudoctor.diagnosis.ranking import STATUS_ORDER
from gpudoctor.logs.events import Event, Log
from gpudoctor.logs.facts.snapshot import snapshot_at
from gpudoctor.model.finding import Confidence, Evidence, Finding, fault, passed, skipped, undecided
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.wording import counted

CHECK = "log"

_MOST_LISTED = 5
_END = 1 << 62


@dataclass
class Diagnosis:
    findings: list[Finding]
    first_rank: int | None = None
    is_stated: bool = False  # whether a line names the first cause
    ran: bool = False  # whether steps had run before the first failure


def diagnose_log(log: Log, machine: Snapshot | None = None) -> Diagnosis:
    """The machine's facts only fill gaps here. `settling` weighs what its own checks found."""
    events = log.events
    sorted_out = triage(events)
    warnings = sorted_out.warnings
    cases = [_case(failure, warnings, log, machine) for failure in sorted_out.failures]
    findings = _version_findings(log, cases, machine)
    failing: list[Finding] = []
    for case in cases:
        own = findings_of(case)
        if "wsl" in case.circumstances.clues:
            from gpudoctor.checks.driver.wsl import with_windows_advice

            own = [with_windows_advice(finding) for finding in own]
        failing += own
    diagnosis = Diagnosis([])
    if cases:
        diagnosis = Diagnosis([], cases[0].rank, cases[0].is_stated, "ran" in cases[0].circumstances.clues)
    failing = _one_for_each_cause(failing)
    if log.flight_records:
        flights = judge_flights(log.flight_records)
        if flights[0].ranks and not diagnosis.is_stated:
            diagnosis.first_rank, failing = flights[0].ranks[0], _one_for_each_cause([*flights, *failing])
        else:
            failing = _one_for_each_cause([*failing, *flights])
    if log.pasted:
        failing = _one_for_each_cause(
            [*failing, *log.pasted] if diagnosis.is_stated else [*log.pasted, *failing]
        )
    used = [event for case in cases for event in case.events]
    findings = [*failing, *findings, *_warnings([event for event in warnings if event not in used], failing)]
    findings += _coverage(log, findings)
    diagnosis.findings = sorted(
        [*findings, *_harmless(events)], key=lambda one: STATUS_ORDER.index(one.status)
    )
    return diagnosis


def _case(failure: Failure, warnings: list[Event], log: Log, machine: Snapshot | None) -> Case:
    root, followers = failure.root, failure.followers
    circumstances = circumstances_of(log, [root, *followers], machine)
    signature = root.signature
    clue = next((clue for clue in signature.when if clue in circumstances.clues), None)
    suspects = list(signature.when[clue] if clue else signature.causes)
    decoding, has_number = decoding_of(root), bool(root.mention and root.mention.number)
    case = Case(
        root,
        followers,
        circumstances,
        suspects,
        _confidence(root, suspects),
        words_of(root),
        first_rank(root, followers, log),
        evidence=[root.evidence("" if has_number else decoding)],
        notes=[note for note in (decoding if has_number else "", signature.note) if note],
    )
    if clue and clue in circumstances.clue_events:
        shown = circumstances.clue_events[clue]
        case.evidence.append(shown.evidence(shown.signature.says))
    if not case.is_stated:
        _weigh_warnings(case, warnings)
    find_straggler(case)
    for refine in REFINEMENTS:
        refine(case)
    return case


def _confidence(root: Event, suspects: list[str]) -> Confidence:
    if root.signature.role in ("cause", "program"):
        return "certain" if root.signature.certain and not root.is_mild and not root.is_code else "likely"
    return "likely" if len(suspects) == 1 and suspects != ["unknown"] else "possible"


def _weigh_warnings(case: Case, warnings: list[Event]) -> None:
    """A warning counts once something fails that it could explain."""
    for warning in warnings:
        cause = cause_of(warning)
        is_open = (
            "unknown" in case.suspects
            and case.root.signature.id != "traceback"
            and "ran" not in case.circumstances.clues
        )
        if (
            cause != "unknown"
            and (cause in case.suspects or is_open)
            and warning.attempt == case.root.attempt
        ):
            case.settle(cause, words_of(warning))
            case.evidence.insert(0, warning.evidence("a warning that explains what follows"))
            case.notes += filter(None, [warning.signature.note])
            case.followers.append(warning)
            return
    if case.root.signature.id.startswith("nccl"):
        unknown = [warning for warning in warnings if warning.signature.id == "other-nccl-warning"]
        case.evidence += [warning.evidence("NCCL's first warning") for warning in unknown[:1]]


def _version_findings(log: Log, cases: list[Case], machine: Snapshot | None) -> list[Finding]:
    if cases:
        # With a machine, its own checks judge its facts; here they would only say it all twice.
        own = snapshot_at(log.statements, cases[0].root.order, cases[0].root.speaker.host)
        return weigh_versions(cases[0], judge_versions(own if machine else cases[0].circumstances.snapshot))
    judged = judge_versions(snapshot_at(log.statements, _END))
    worked = any(file.last_step for file in log.files) or any(
        e.signature.id == "gpu-works" for e in log.events
    )
    return [as_warning(finding) for finding in judged] if worked else judged


def _one_for_each_cause(findings: list[Finding]) -> list[Finding]:
    """A mere suspect yields to a finding of the same cause, and stands after every surer one but its own."""
    kept: list[Finding] = []
    sure = {finding.cause for finding in findings if finding.confidence != "possible"}
    for index, finding in enumerate(findings):
        is_repeat = finding.cause in sure or any(other.cause == finding.cause for other in kept)
        if not (index and finding.confidence == "possible" and is_repeat):
            kept.append(finding)
    return kept[:1] + sorted(kept[1:], key=lambda finding: finding.confidence == "possible")


def _warnings(events: list[Event], failing: list[Finding]) -> list[Finding]:
    by_cause = {cause_of(event): event for event in reversed(events)}
    causes = {finding.cause for finding in failing}
    return [
        fault(
            event.signature.id,
            cause,
            words_of(event)
            + ("; it does not explain the failure" if failing else "; nothing failed because of it"),
            status="warn",
            confidence="possible",
            evidence=[event.evidence()],
            fix=[] if cause == "unknown" else None,
        )
        for cause, event in reversed(by_cause.items())
        if cause not in causes and not (failing and cause == "unknown")
    ]


def _harmless(events: list[Event]) -> list[Finding]:
    first = {
        e.signature.id: e for e in reversed(events) if e.signature.role == "harmless" and e.signature.says
    }
    return [
        passed(
            id_,
            f'line {event.line}, "{event.mark}", is harmless: {words_of(event)}',
            evidence=[event.evidence()],
        )
        for id_, event in reversed(first.items())
    ]


def _coverage(log: Log, findings: list[Finding]) -> list[Finding]:
    """What was read, and what was not."""
    told = [undecided(CHECK, reason) for reason in log.unread[:_MOST_LISTED]]
    if log.passed_over:
        more = f", and {len(log.passed_over) - 1} more were passed over" if len(log.passed_over) > 1 else ""
        told.append(skipped(CHECK, log.passed_over[0] + more))
    if log.files and not any(finding.status == "fail" for finding in findings):
        lines = sum(file.lines for file in log.files)
        files = f" of {len(log.files):,} files" if len(log.files) > 1 else ""
        ending: list[Evidence] = [file.last_words for file in log.files[:1] if file.last_words]
        summary = f"no failure in {counted(lines, 'line')}{files}"
        told.append(passed(CHECK, summary, evidence=ending))
    return told
