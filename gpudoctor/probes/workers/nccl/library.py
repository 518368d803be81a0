import ctypes
from collections.abc import Iterable

from gpudoctor.model.versions import nccl_or_cudnn_version, parse_version
from gpudoctor.probes.workers.abi.nccl import SIGNATURES
from gpudoctor.probes.workers.channel import Channel
from gpudoctor.probes.workers.library import Library
from gpudoctor.probes.workers.nccl.cases import Case

_UNBUFFERED = 2


class Nccl(Library):
    def __init__(self, channel: Channel, file: str, *, has_bfloat16: bool = True) -> None:
        # From 2.8 NCCL does not flush its log, so a crash or a hang would lose the lines that explain it.
        libc = ctypes.CDLL(None)
        libc.setvbuf(ctypes.c_void_p.in_dll(libc, "stdout"), None, _UNBUFFERED, ctypes.c_size_t(0))
        super().__init__(channel, "nccl", file, SIGNATURES)
        version = nccl_or_cudnn_version(self.ask("ncclGetVersion"))
        channel.report(nccl_version=version)
        self._version, self._has_bfloat16 = parse_version(version), has_bfloat16

    def supported(self, cases: Iterable[Case]) -> list[Case]:
        exchanges = self.has("ncclSend")
        return [
            case
            for case in cases
            if case.exists_in(self._version)
            and (exchanges or case.collective not in ("sendrecv", "alltoall"))
            and (self._has_bfloat16 or case.datatype != "bfloat16")
        ]

    def error_text(self, code: int) -> str:
        if not self.has("ncclGetErrorString"):
            return ""
        self.handle.ncclGetErrorString.restype = ctypes.c_char_p
        text: str = (self.handle.ncclGetErrorString(code) or b"").decode(errors="replace")
        return text.partition(" (run with")[0].partition(" - please")[0]
