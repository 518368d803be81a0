"""One process of an NCCL trial.

It reports a `stage`: "ready" (the first rank with the unique id), then "connected", then "complete" or
"failed". After "ready" and "complete" it waits for the parent's word. After "failed" it waits to be
killed, since its exit would make its peers fail too, and hide who was first.
"""

import ctypes
import os
from collections.abc import Iterable, Mapping
from typing import Any

from gpudoctor.compat_matrix.nccl.collectives import COLLECTIVES, moved_bytes
from gpudoctor.probes.workers.abi.nccl import ncclUniqueId
from gpudoctor.probes.workers.channel import CallError, Channel, LoadError
from gpudoctor.probes.workers.cuda import Cuda
from gpudoctor.probes.workers.nccl import host_check
from gpudoctor.probes.workers.nccl.cases import Case, quick_cases, sweep_cases
from gpudoctor.probes.workers.nccl.communicator import Communicator
from gpudoctor.probes.workers.nccl.device_check import DeviceCheck
from gpudoctor.probes.workers.nccl.library import Nccl
from gpudoctor.probes.workers.nccl.timing import CaseTimer

_KEPT_WRONG_RESULTS = 3  # of each rank
_PATIENCE_SECONDS = 1e9  # the peers' own limits end this wait
_SPARE_DESCRIPTORS = 8
_LARGEST_OFFSET_BYTES = 32


def work(channel: Channel, **request: Any) -> None:
    try:
        _take_part(channel, **request)
    except CallError as error:
        channel.report(error=error.record, out_of_files=_is_out_of_files(), stage="failed")
        _wait_for_parent(channel)
    except LoadError as error:
        channel.report(load_error=str(error), out_of_files=_is_out_of_files(), stage="failed")


def _take_part(
    channel: Channel,
    libcuda: str,
    libnccl: str,
    has_bfloat16: bool,
    size: int,
    places: list[tuple[int, int, int | None]],  # the rank here, the rank in the job, and the GPU
    workload: str,
    sweep: Mapping[str, Any] | None,
) -> None:
    gpus = {rank: gpu for rank, _, gpu in places if gpu is not None}
    cuda = Cuda(channel, libcuda) if gpus else None  # first, so that NCCL finds this copy loaded
    nccl = Nccl(channel, libnccl, has_bfloat16=has_bfloat16)
    if places[0][0] == 0:
        channel.report(unique_id=bytes(nccl.ask("ncclGetUniqueId")).hex())
    communicator = Communicator(cuda, nccl, size, gpus) if cuda else None
    channel.report(stage="ready")
    unique_id = ncclUniqueId.from_buffer_copy(bytes.fromhex(_wait_for_parent(channel)["unique_id"]))
    if communicator is None:  # NCCL may still name a fault of its own before it misses the GPU
        nccl.call("ncclCommInitRank", ctypes.byref(ctypes.c_void_p()), size, unique_id, places[0][0])
        return
    communicator.connect(unique_id)
    channel.report(stage="connected")
    tally = _Tally(channel, {rank: job_rank for rank, job_rank, _ in places})
    if sweep:
        _measure(communicator, tally, sweep, both_placements=workload == "sweep")
    else:
        _verify(communicator, tally, on_device=workload == "full")
    channel.report(stage="complete", case="")
    _wait_for_parent(channel)
    communicator.destroy()


class _Tally:
    def __init__(self, channel: Channel, job_ranks: Mapping[int, int]) -> None:
        self._channel, self._job_ranks = channel, job_ranks
        self._verified = 0
        self._collectives: dict[str, None] = {}
        self._kept: list[int] = []

    def begin(self, case: Case) -> None:
        self._collectives[case.collective] = None
        self._channel.report(case=case.describe(), collectives=list(self._collectives))

    def record(self, case: Case, results: Iterable[dict[str, Any]]) -> int:
        """Report the wrong results of one case, and return how many elements were wrong."""
        wrong = 0
        for result in results:
            wrong += result["mismatch"]["wrong"]
            if self._kept.count(rank := self._job_ranks[result["rank"]]) < _KEPT_WRONG_RESULTS:
                self._kept.append(rank)
                self._channel.append(wrong={**result, "rank": rank, "case": case.describe()})
        self._verified += 1
        self._channel.report(verified=self._verified)
        return wrong


def _largest(cases: list[Case], ranks: int) -> int:
    sizes = (moved_bytes(case.collective, case.datatype, case.count, ranks) for case in cases)
    return max(sizes, default=1)


def _verify(communicator: Communicator, tally: _Tally, on_device: bool) -> None:
    cases = communicator.nccl.supported(quick_cases(communicator.size)) if on_device else []
    communicator.allocate(
        max(host_check.BUFFER_BYTES, _largest(cases, communicator.size) + _LARGEST_OFFSET_BYTES)
    )
    for case in host_check.host_cases(communicator.size):
        tally.begin(case)
        tally.record(case, host_check.check_on_host(communicator, case))
    if cases:
        kernels = DeviceCheck(communicator)
        for case in cases:
            tally.begin(case)
            tally.record(case, kernels.check(case))


def _measure(
    communicator: Communicator, tally: _Tally, sweep: Mapping[str, Any], both_placements: bool
) -> None:
    cases = communicator.nccl.supported(sweep_cases(sweep, communicator.size))
    buffer_bytes = _largest(cases, communicator.size)
    communicator.allocate(buffer_bytes)
    kernels = DeviceCheck(communicator)
    timer = CaseTimer(communicator, kernels, buffer_bytes)
    for case in cases:
        timings = []
        for placed in (case, case._replace(in_place=True)) if both_placements else (case,):
            tally.begin(placed)
            microseconds = timer.microseconds(placed, sweep["iterations"], sweep["warmups"])
            can_check = COLLECTIVES[case.collective].works_in_place or not placed.in_place
            wrong = [tally.record(placed, kernels.check(placed)) for _ in range(sweep["checks"] * can_check)]
            timings.append((microseconds, max(wrong, default=None)))
        communicator.cuda.channel.append(
            rows=[case.collective, case.count, case.datatype, case.operation, case.root, timings]
        )


def _wait_for_parent(channel: Channel) -> dict[str, Any]:
    channel.step("the wait for the other ranks", extra_seconds=_PATIENCE_SECONDS, blameless=True)
    return channel.receive()


def _is_out_of_files() -> bool:
    """Some releases fail on the limit without a word."""
    opened: list[int] = []
    try:
        while len(opened) < _SPARE_DESCRIPTORS:
            opened.append(os.dup(0))
    except OSError:
        return True
    finally:
        for descriptor in opened:
            os.close(descriptor)
    return False
