"""What nccl-test does on a node before any trial, and the checks that it then applies."""

from dataclasses import dataclass

from gpudoctor.checks import driver as driver_checks
from gpudoctor.checks import nccl as nccl_checks
from gpudoctor.checks.environment import nccl_version
from gpudoctor.diagnosis import nccl as nccl_diagnosis
from gpudoctor.diagnosis.selection import Selection
from gpudoctor.doctor.examination import driver, environment, nccl
from gpudoctor.doctor.examination.schedule import Schedule
from gpudoctor.doctor.examination.session import Request, Session
from gpudoctor.doctor.nccl_test.flags import library_path
from gpudoctor.model.errors import InputError
from gpudoctor.model.nccl import Plan


def selection(library: str | None) -> Selection:
    """The environment's NCCL is held against the driver and runtime only if it is the one under test."""
    ids = [check.id for family in (driver_checks, nccl_checks, nccl_diagnosis) for check in family.CHECKS]
    return Selection(only=frozenset(ids if library else [*ids, nccl_version.ID]))


@dataclass(frozen=True, kw_only=True)
class NcclRequest(Request):
    library: str | None  # --nccl-lib
    plan: Plan
    narrowing_seconds: float
    strict: bool


def survey(request: NcclRequest) -> Schedule:
    def record_plan(session: Session) -> None:
        session.snapshot.nccl.plan = request.plan
        session.snapshot.nccl.narrowing_seconds = request.narrowing_seconds

    def find_library(session: Session) -> None:
        chosen = None if request.library is None else library_path(request.library)
        environment.survey(session)
        nccl.find_library(session, chosen)

    return (
        (record_plan, driver.survey_host),
        (nccl.survey, environment.identify),
        (find_library, driver.survey_driver),
    )


def can_try(session: Session) -> bool:
    """With no GPU at all the bootstrap is still worth trying, but not if --gpus names one that is absent."""
    snapshot = session.snapshot
    cuda, wanted = snapshot.driver.cuda, snapshot.requested_gpus
    lacks_some = bool(cuda and cuda.works and cuda.gpus and wanted and len(snapshot.gpus) < len(wanted))
    return bool(snapshot.nccl.library.value) and not snapshot.driver.misbehaved and not lacks_some


def check_root(plan: Plan, ranks: int) -> None:
    if plan.sweep and plan.sweep.root >= ranks:
        raise InputError(f"-r: there is no rank {plan.sweep.root} among {ranks}")
