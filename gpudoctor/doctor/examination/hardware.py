from gpudoctor.doctor.examination.session import Session
from gpudoctor.doctor.hardware_options import DEFAULT_SINCE_HOURS
from gpudoctor.model.hardware import HealthReading
from gpudoctor.probes.hardware.health import health_job, probe_slots
from gpudoctor.probes.hardware.kernel import try_kernel
from gpudoctor.probes.hardware.kernel_log import read_kernel_log
from gpudoctor.probes.isolation.crew import Crew


def survey(session: Session) -> None:
    """Read each card's health. Policies and other checks draw on it too, so --only does not leave it out."""
    hardware = session.snapshot.hardware
    with Crew(session.budget) as crew:
        worker = crew.start(health_job())
        _read_kernel_log(session)
        hardware.pci_slots = probe_slots(session.snapshot.host.pci_gpus.value or ())
        crew.wait()
    hardware.health = worker.read_as(HealthReading)


def _read_kernel_log(session: Session) -> None:
    if session.request.selection.includes("xid") and not (
        session.snapshot.host.wsl.value or session.budget.spent
    ):
        hardware, since = session.snapshot.hardware, session.request.since
        hardware.since_seconds = DEFAULT_SINCE_HOURS * 3600.0 if since is None else since
        hardware.kernel_log = read_kernel_log(hardware.since_seconds, session.budget)


def stress(session: Session) -> None:
    """At the deep level, test memory, computation and bandwidth."""
    if session.request.level == "deep" and session.snapshot.usable_gpus:
        from gpudoctor.doctor.examination.deep import run_deep_tests

        run_deep_tests(session)
        _read_kernel_log(session)  # for what the tests have provoked


def try_out(session: Session) -> None:
    if session.request.selection.includes("kernel"):
        session.progress("running a kernel on each GPU")
        snapshot = session.snapshot
        snapshot.hardware.kernel_trials = try_kernel(snapshot.usable_gpus, session.libcuda, session.budget)
