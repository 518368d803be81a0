import os
from typing import TYPE_CHECKING, Annotated

import typer

from gpudoctor.doctor import gate_options, options
from gpudoctor.doctor.exit_codes import ExitCode
from gpudoctor.doctor.output.streams import say
from gpudoctor.model.errors import InputError

if TYPE_CHECKING:
    from gpudoctor.doctor.gate.inspection import Gate


def run(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="The job and its arguments.")],
    no_preflight: Annotated[bool, typer.Option("--no-preflight", help="Start the job at once.")] = False,
    level: Annotated[
        options.LevelChoice | None,
        typer.Option(help="The preflight's. Default: the policy's, else static and a kernel on each GPU."),
    ] = None,
    python: Annotated[
        str | None, typer.Option(metavar="PATH", help="The job's Python. Default: the command's own.")
    ] = None,
    policy: gate_options.PolicyOption = None,
    no_policy: gate_options.NoPolicyOption = False,
    min_gpus: gate_options.MinGpusOption = None,
    min_free_memory: gate_options.MinFreeMemoryOption = None,
    fail_on: gate_options.FailOnOption = None,
    timeout: options.TimeoutOption = options.DEFAULT_TIMEOUT_SECONDS,
) -> int:
    """Check the machine, run a job untouched, and explain its output if it fails."""
    if os.name != "posix":
        raise InputError("run needs Linux or WSL2; save the job's output, and give it to: gpudoctor explain")
    from gpudoctor.doctor.job.interpreter import python_of

    guess = python_of(command)
    flags = {
        "level": level and level.value,
        "min-gpus": min_gpus,
        "min-free-memory": min_free_memory,
        "fail-on": gate_options.scopes_in(fail_on),
    }
    if no_preflight:
        if policy or any(value is not None for value in flags.values()):
            raise InputError("--no-preflight leaves nothing for the gate's options to act on")
    else:
        from gpudoctor.doctor.gate.inspection import open_gate

        gate = open_gate(gate_options.chosen_policy(policy, no_policy), flags)
        try:
            is_cleared = _is_cleared(gate, python or guess, timeout)
        except InputError:
            if python or not guess:
                raise
            is_cleared = _is_cleared(gate, None, timeout)  # the command only looked like Python
        if not is_cleared:
            return ExitCode.PREFLIGHT_REFUSED
    return _run_and_explain(command, python or guess, timeout)


def _is_cleared(gate: "Gate", python: str | None, timeout: float) -> bool:
    from gpudoctor.doctor.examination.session import Request
    from gpudoctor.doctor.gate.preflight import preflight, refuses
    from gpudoctor.doctor.job.aftermath import show
    from gpudoctor.doctor.output.progress import progress_line

    with progress_line() as progress:
        result = preflight(gate, Request(python=python, timeout=timeout), progress)
    report = result.report
    if refuses(report, gate):
        report.findings = [each for each in report.findings if each.status not in ("pass", "skip")]
        show(result)
        say("the preflight refused to start the command; --no-preflight starts it all the same")
        return False
    doubts = [each for each in report.findings if each.status not in ("pass", "skip") and not each.ignored]
    if doubts:
        more = f" (and {len(doubts) - 1} more; see gpudoctor check)" if len(doubts) > 1 else ""
        what = doubts[0].cause or f"no verdict on {doubts[0].check}"
        say(f"starting despite {what}: {doubts[0].summary}{more}")
    return True


def _run_and_explain(command: list[str], python: str | None, timeout: float) -> int:
    import signal

    from gpudoctor.doctor.job.aftermath import explain_failure
    from gpudoctor.doctor.job.process import exit_like, run_job

    try:
        ending = run_job(command)
    except OSError as error:
        say(f"cannot run {command[0]}: {error.strerror}")
        return ExitCode.COMMAND_NOT_FOUND if isinstance(error, FileNotFoundError) else ExitCode.CANNOT_EXECUTE
    try:
        if ending.lost_output:
            say(f"some of the command's output could not be written: {ending.lost_output}")
        was_stopped_by_user = signal.SIGINT in ending.signals or -ending.code in (
            signal.SIGINT,
            signal.SIGPIPE,
        )
        if ending.code and not was_stopped_by_user:
            explain_failure(ending, python, timeout)
    except Exception as error:  # the job's own code matters more than any bug of ours
        say(f"a bug in gpudoctor kept it from explaining the failure: {error!r}")
    return exit_like(ending.code)


def register(app: typer.Typer) -> None:
    app.command(context_settings={"allow_interspersed_args": False})(run)
