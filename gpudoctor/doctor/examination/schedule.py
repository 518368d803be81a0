"""Which stages run, in what order, and how a deadline or Ctrl-C ends them."""

import os
import threading
import time
from collections.abc import Callable, Sequence
from datetime import datetime, timezone

from gpudoctor.doctor.examination import driver, environment, hardware, nccl
from gpudoctor.doctor.examination.background import in_background
from gpudoctor.doctor.examination.session import Request, Session
from gpudoctor.doctor.output.progress import Progress
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.probes.isolation.budget import Budget

Stage = Callable[[Session], None]
Schedule = Sequence[Sequence[Stage]]  # the stages of each row run side by side

SURVEY: Schedule = (
    (driver.survey_host,),
    (environment.identify,),
    (driver.survey_driver, environment.survey, hardware.survey, nccl.survey),
)
# One after another, because a GPU in exclusive mode admits one process.
TRIALS: Schedule = ((hardware.try_out,), (nccl.try_out,), (environment.try_out,), (hardware.stress,))

_WIND_DOWN_SECONDS = 2.5


def examine(
    request: Request, progress: Progress = lambda _: None, schedule: Schedule | None = None
) -> Session:
    if schedule is None:
        schedule = SURVEY if request.level == "static" else (*SURVEY, *TRIALS)
    snapshot = Snapshot(
        level=request.level, taken_at=datetime.now(timezone.utc).isoformat(timespec="seconds")
    )
    session = Session(request, snapshot, Budget(request.timeout, request.deadline), progress)
    if _has_few_descriptors():
        schedule = [(stage,) for stages in schedule for stage in stages]
    for stages in schedule:
        _run_side_by_side(stages, session)
        snapshot.cut_short = session.budget.spent
        if snapshot.cut_short or snapshot.host.system not in ("Linux", None):
            break
    return session


def _has_few_descriptors() -> bool:
    """Then stages that run side by side would starve each other's imports."""
    return hasattr(os, "sysconf") and 0 < os.sysconf("SC_OPEN_MAX") < 64


def _run_side_by_side(stages: Sequence[Stage], session: Session) -> None:
    errors: list[Exception] = []
    endings: list[threading.Event] = []
    try:
        for stage in stages:
            endings.append(_start(stage, session, errors))
        for finished in endings:
            while not finished.wait(0.05) and not session.budget.spent:
                pass
    except KeyboardInterrupt:
        session.interrupted = True
        session.budget.cancel("it was interrupted")
    except BaseException:
        session.budget.cancel("it was terminated")
        raise
    finally:
        give_up = time.monotonic() + _WIND_DOWN_SECONDS
        for finished in endings:
            finished.wait(max(0.0, give_up - time.monotonic()))
    if errors:
        raise errors[0]


def _start(stage: Stage, session: Session, errors: list[Exception]) -> threading.Event:
    finished = threading.Event()

    def run() -> None:
        try:
            stage(session)
        except Exception as error:
            errors.append(error)
            session.budget.cancel("another step failed")
        finally:
            finished.set()

    in_background(run)
    return finished
