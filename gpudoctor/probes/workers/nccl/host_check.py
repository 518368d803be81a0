"""Allreduce and broadcast on data that the host makes and compares, so no kernel of ours is involved."""

from array import array
from collections.abc import Iterator
from typing import Any

from gpudoctor.probes.workers.mismatch import mismatch
from gpudoctor.probes.workers.nccl.cases import Case
from gpudoctor.probes.workers.nccl.communicator import Communicator

_COUNT = 16411
BUFFER_BYTES = 4 * _COUNT


def host_cases(ranks: int) -> list[Case]:
    return [Case("all_reduce", _COUNT, "int32"), Case("broadcast", _COUNT, "int32", root=ranks - 1)]


def _data(weight: int) -> "array[int]":
    """Linear in the weight, so the sum over any number of ranks costs no more than one rank's data."""
    return array(
        "I", [((index * 2654435761 >> 8) % 1021 + 1) * weight & 0xFFFFFFFF for index in range(_COUNT)]
    )


def _weight(rank: int) -> int:
    return 1 + (rank + 1) ** 2 * 37 % 1009


def check_on_host(communicator: Communicator, case: Case) -> Iterator[dict[str, Any]]:
    """Run the case, and give a record for each local rank whose result is wrong."""
    cuda = communicator.cuda
    senders = range(communicator.size) if case.collective == "all_reduce" else [case.root]
    expected = _data(sum(map(_weight, senders)))
    before = array("I", [word ^ 0xFFFFFFFF for word in expected])
    for device in communicator.each_device():
        cuda.upload(device.buffers.send, _data(_weight(device.rank)).tobytes())
        cuda.upload(device.buffers.receive, before.tobytes())
        cuda.call("cuCtxSynchronize")  # a copy from pageable memory may return before it has landed
    communicator.run(case)
    for device in communicator.each_device():
        actual = array("I", cuda.download(device.buffers.receive, BUFFER_BYTES))
        if wrong := mismatch(actual, expected):
            yield {"rank": device.rank, "mismatch": wrong, "untouched": actual == before, "on_host": True}
