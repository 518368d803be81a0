"""Time a case by the GPU's own clock, with Python's time kept out."""

import itertools
import time
from collections.abc import Callable

from gpudoctor.compat_matrix.nccl.collectives import moved_bytes
from gpudoctor.probes.workers.nccl.cases import Case
from gpudoctor.probes.workers.nccl.communicator import Communicator
from gpudoctor.probes.workers.nccl.device_check import DeviceCheck

_LONGEST_DELAY_SECONDS = 0.1
_MOST_SHIFTS = 64

Bound = tuple[str, Callable[..., int], tuple[object, ...]]  # a call with its function looked up


class CaseTimer:
    def __init__(self, communicator: Communicator, kernels: DeviceCheck, buffer_bytes: int) -> None:
        self._communicator, self._kernels, self._buffer_bytes = communicator, kernels, buffer_bytes
        self._start, self._end = (communicator.cuda.ask("cuEventCreate", 0) for _ in range(2))

    def microseconds(self, case: Case, iterations: int, warmups: int) -> float:
        """The mean of `iterations` runs, back to back."""
        communicator, cuda = self._communicator, self._communicator.cuda
        (device,) = communicator.devices
        began = time.perf_counter()
        communicator.run(case)  # NCCL connects at a collective's first use
        # A slow link is not a hang, however many runs were asked for.
        patience = 2 * (time.perf_counter() - began) * (iterations + warmups + 1)
        runs = self._prepare(case)
        queueing = self._queue(case, runs, max(1, warmups), patience) / max(1, warmups)
        communicator.wait(case, patience)
        # The timed runs queue up behind a delay, so the GPU never waits for Python between them.
        # The untimed one after the delay brings the ranks level.
        self._kernels.delay(device, min(_LONGEST_DELAY_SECONDS, 1.5 * queueing * iterations + 0.001))
        self._queue(case, runs, 1, patience)
        record = cuda.function("cuEventRecord")
        cuda.check("cuEventRecord", record(self._start, device.stream))
        self._queue(case, runs, iterations, patience)
        cuda.check("cuEventRecord", record(self._end, device.stream))
        communicator.wait(case, patience)
        return float(cuda.ask("cuEventElapsedTime", self._start, self._end)) * 1000 / iterations

    def _prepare(self, case: Case) -> list[list[Bound]]:
        """As in nccl-tests, successive runs use other parts of the buffers, so that no cache helps."""
        size = moved_bytes(case.collective, case.datatype, case.count, self._communicator.size)
        stride = -(-size // 256) * 256
        shifts = range(max(1, min(_MOST_SHIFTS, self._buffer_bytes // stride)))
        function = self._communicator.nccl.function
        return [
            [
                (name, function(name), values)
                for name, values in self._communicator.calls(case, shift * stride)
            ]
            for shift in shifts
        ]

    def _queue(self, case: Case, runs: list[list[Bound]], count: int, patience: float) -> float:
        """Queue this many runs, and return the seconds that it took."""
        nccl = self._communicator.nccl
        nccl.channel.step(f"the timed runs of {case.collective}", extra_seconds=patience)
        began = time.perf_counter()
        for run in itertools.islice(itertools.cycle(runs), count):
            for name, function, arguments in run:
                if status := function(*arguments):
                    nccl.check(name, status)
        return time.perf_counter() - began
