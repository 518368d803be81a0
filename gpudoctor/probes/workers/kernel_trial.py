"""Run one small kernel on one GPU, and verify every word of its result on the host."""

import hashlib
from array import array
from ctypes import c_uint

from gpudoctor.probes.workers.abi.cuda import DevicePointer
from gpudoctor.probes.workers.channel import Channel
from gpudoctor.probes.workers.cuda import Cuda
from gpudoctor.probes.workers.mismatch import mismatch

_THREADS = 256
_BLOCKS = 256  # more than any GPU has multiprocessors
_WORDS = _THREADS * _BLOCKS
_WRITTEN = _WORDS - 3  # the last words must come back untouched


def work(channel: Channel, libcuda: str, gpu: int) -> None:
    cuda = Cuda(channel, libcuda)
    cuda.use_gpu(gpu)
    (scramble,) = cuda.load_kernels("smoke", "scramble")
    verify_scramble(cuda, scramble, gpu)


def verify_scramble(cuda: Cuda, scramble: int, gpu: int) -> None:
    inputs = array("I", hashlib.shake_128(b"gpu %d" % gpu).digest(4 * _WORDS))
    expected = array("I", ((word * 2654435761 + index) & 0xFFFFFFFF for index, word in enumerate(inputs)))
    # Wrong in every bit, so that neither an idle kernel nor an earlier run's result can pass.
    initial = array("I", expected.tobytes().translate(bytes(range(255, -1, -1))))
    expected[_WRITTEN:] = initial[_WRITTEN:]

    source, result = cuda.allocate(4 * _WORDS), cuda.allocate(4 * _WORDS)
    cuda.upload(source, inputs.tobytes())
    cuda.upload(result, initial.tobytes())
    cuda.launch(scramble, _BLOCKS, _THREADS, DevicePointer(source), DevicePointer(result), c_uint(_WRITTEN))
    cuda.call("cuCtxSynchronize")
    actual = array("I", cuda.download(result, 4 * _WORDS))

    cuda.channel.report(verified=_WORDS, mismatch=mismatch(actual, expected))
