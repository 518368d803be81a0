"""The examination behind `gpudoctor libs`."""

from gpudoctor.checks.environment import architecture, cuda_compat, load_faults, subjects
from gpudoctor.compat_matrix.drivers import release_of_ptx
from gpudoctor.diagnosis.machine import judge_machine
from gpudoctor.diagnosis.ranking import rank
from gpudoctor.diagnosis.selection import Selection
from gpudoctor.doctor.examination import driver, environment
from gpudoctor.doctor.examination.schedule import examine
from gpudoctor.doctor.examination.session import Request, Session
from gpudoctor.doctor.output.progress import Progress
from gpudoctor.model.environment import Framework
from gpudoctor.model.fact import NOT_READ, known
from gpudoctor.model.finding import Evidence, Finding, fault, passed, skipped, undecided
from gpudoctor.model.listing import LibrariesReport, ListedLibrary
from gpudoctor.model.report import verdict
from gpudoctor.model.versions import format_version
from gpudoctor.probes.environment import driver_copies
from gpudoctor.probes.environment.listing import list_libraries
from gpudoctor.probes.environment.one_file import LoadedFile, check_readable, load_file
from gpudoctor.probes.loader.elf import DamagedError, read_elf
from gpudoctor.probes.loader.fatbin import read_gpu_code
from gpudoctor.probes.loader.identity import DRIVER_LIBRARIES, is_stub
from gpudoctor.probes.loader.process import objects_of
from gpudoctor.probes.loader.rules import NoLoaderError
from gpudoctor.probes.loader.search import tidy

_CHECKS = frozenset(
    ("python", "libraries", "glibc", "libstdcxx", "cuda-compat", "architecture", "cudnn", "nccl-version")
)


class _Listing:
    def __init__(self) -> None:
        self.roots: list[str] = []
        self.libraries: list[ListedLibrary] = []
        self.dlopened: list[ListedLibrary] = []
        self.findings: list[Finding] = []

    def add(self, root: str, entries: tuple[list[ListedLibrary], list[ListedLibrary]]) -> None:
        self.roots.append(root)
        self.libraries += entries[0]
        self.dlopened += entries[1]


def examine_libraries(
    file: str | None, request: Request, progress: Progress
) -> tuple[LibrariesReport, Session]:
    path, listing = None if file is None else check_readable(file), _Listing()

    def stage(session: Session) -> None:
        if path:
            _list_file(session, path, listing)
        else:
            _list_frameworks(session, listing)

    session = examine(request, progress, ((driver.survey_host,), (environment.identify,), (stage,)))
    # With a file, this only says whether the examination could run at all.
    findings = judge_machine(session.snapshot, Selection(frozenset() if path else _CHECKS))
    findings = rank(
        [
            *listing.findings,
            *(each for each in findings if each.status != "skip" or each.check == "libraries"),
        ]
    )
    report = LibrariesReport(
        command="libs",
        status=verdict(findings),
        findings=findings,
        gpus=session.snapshot.gpus,
        roots=listing.roots,
        libraries=listing.libraries,
        dlopened=listing.dlopened,
    )
    return report, session


def _list_frameworks(session: Session, listing: _Listing) -> None:
    environment.survey(session)
    survey, found = session.survey, session.snapshot.environment
    if survey is None or not found.is_surveyed:
        return
    for replay in survey.replays:
        if replay.loading and replay.loading.needs:
            root = replay.framework.label
            listing.add(root, list_libraries(root, replay.loading, replay.loading.imported))
    if not listing.roots and survey.bare:
        root = survey.python.executable
        listing.add(root, list_libraries(root, survey.bare, []))
    if session.libcuda != driver_copies.LIBCUDA and (
        found.cuda_compat or subjects.cuda_users(session.snapshot)
    ):
        driver.survey_driver(session)


def _list_file(session: Session, path: str, listing: _Listing) -> None:
    root = tidy(path)
    try:
        if (elf := read_elf(path)).is_program and elf.interpreter is None:
            listing.add(root, ([], []))
            listing.findings.append(passed("libraries", f"{root} is linked statically, and loads no library"))
            return
        loaded = load_file(path, session.survey, session.request.python is not None, session.budget)
    except (DamagedError, OSError) as error:
        evidence = [Evidence(root, str(error))]
        listing.findings.append(fault("libraries", "library-corrupt", f"{root} {error}", evidence=evidence))
    except NoLoaderError as error:
        listing.findings.append(undecided("libraries", f"what {root} would load is not known: {error}"))
    else:
        listing.add(root, list_libraries(root, loaded.loading, loaded.file.needs, loaded.file))
        listing.findings += [*_load_findings(session, root, loaded), *_gpu_findings(session, root, loaded)]


def _load_findings(session: Session, root: str, loaded: LoadedFile) -> list[Finding]:
    snapshot, process, problems = session.snapshot, loaded.loading.process, loaded.problems()
    if problems and session.survey:
        session.survey.read_packages(snapshot.environment)  # for the fixes
    driverless = [each for each in problems if each.kind == "missing" and each.soname in DRIVER_LIBRARIES]
    subject = load_faults.Subject(root, [each for each in problems if each not in driverless])
    findings = [
        *(
            fault("libraries", "driver-missing", f"{root} needs the driver's {each.soname}")
            for each in driverless[:1]
        ),
        *load_faults.load_faults(snapshot, subject),
    ]
    for each in objects_of(loaded.loading.needs):
        if each.soname in DRIVER_LIBRARIES and is_stub(each.elf):
            findings.append(load_faults.stub_fault(snapshot, loaded.loading.catalogue.of(each)))
    if not findings:
        into = f", when loaded into {loaded.context}" if loaded.context else ""
        findings.append(passed("libraries", f"{root} finds every library and symbol{into}"))
    for need, rule in process.preloads:
        if not need.found:
            findings.append(
                load_faults.preload_fault(snapshot, need.name, rule, need.refused and str(need.refused[1]))
            )
    damage = process.search.rules.cache_damage
    return findings + ([load_faults.cache_fault(damage)] if damage else [])


def _gpu_findings(session: Session, root: str, loaded: LoadedFile) -> list[Finding]:
    """The driver is loaded only if there is something to hold against it."""
    snapshot, process, code = session.snapshot, loaded.loading.process, read_gpu_code(loaded.file.elf)
    uses_driver = code.targets.value or any(each.soname.startswith("libcuda") for each in process.objects)
    snapshot.environment.cuda_compat = driver_copies.find_cuda_compat(process, None) if uses_driver else []
    has_compat = any(copy.wins for copy in snapshot.environment.cuda_compat)
    session.libcuda = driver_copies.find_libcuda(process)
    if session.libcuda != driver_copies.LIBCUDA and (code.targets.value or has_compat):
        driver.survey_driver(session)
    findings = [each for each in cuda_compat.judge(snapshot) if each.status != "skip"]
    if code.targets.state == "unknown":
        findings.append(
            undecided(architecture.ID, f"which GPUs {root} runs on is not known: {code.targets.reason}")
        )
    elif targets := code.targets.value:
        release = release_of_ptx(code.ptx) if code.ptx else None
        cuda = (
            known(format_version(release.cuda), root, f"PTX {format_version(code.ptx)}")
            if release
            else NOT_READ
        )
        user = subjects.CudaUser(cuda, Framework(name=root, architectures=code.targets))
        capabilities = subjects.machine_of(snapshot).capabilities
        findings += [architecture.judge_targets(snapshot, user, each, targets) for each in capabilities]
        if not capabilities:
            findings.append(
                skipped(architecture.ID, f"it has {', '.join(targets)}, and no GPU is here to try")
            )
    return findings
