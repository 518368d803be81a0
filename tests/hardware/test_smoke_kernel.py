import pytest

from tests.hardware.machines import assert_names_only, findings_of, machine_of, of
from tests.support.standin import uuid_of


def test_one_wrong_bit_names_that_gpu_and_no_other(tmp_path):
    done = machine_of(tmp_path, 8).set_gpu(3, flip_bit=1).run("check", "--only", "kernel", "--json")
    assert (done.code, done.causes, done.top["gpus"]) == (1, ["gpu-faulty"], [3])
    assert f"{uuid_of(3)}, 0000:4a:00.0) got 1 of 65536 words wrong" in done.top["summary"]
    assert done.findings("pass")[0]["gpus"] == [0, 1, 2, 4, 5, 6, 7]


@pytest.mark.parametrize(("error", "cause"), [(716, "gpu-faulty"), (214, "gpu-ecc"), (999, "gpu-faulty")])
def test_a_sticky_error_does_not_condemn_the_others(tmp_path, error, cause):
    findings = findings_of(machine_of(tmp_path, 2).set_gpu(0, kernel=error), "smoke")
    assert_names_only(findings, 0, "kernel", "fail", cause, str(error))
    assert of(findings, "kernel")[-1].gpus == [1]


def test_a_crash_on_every_gpu_blames_the_driver(tmp_path):
    findings = findings_of(machine_of(tmp_path, 2, {"kernel": "crash"}), "deep")
    assert {finding.cause for finding in findings if finding.status == "fail"} == {"driver-unresponsive"}


def test_a_ban_on_the_jit_does_not_fail_a_sound_gpu(tmp_path):
    findings = findings_of(machine_of(tmp_path, 1), "deep", env={"CUDA_DISABLE_PTX_JIT": "1"})
    assert {finding.status for finding in findings} == {"pass", "skip"}


@pytest.mark.parametrize(
    ("card", "code", "reason"),
    [
        ({"compute_mode": 2}, 999, "Prohibited"),
        ({"compute_mode": 3, "processes": "77:1024"}, 101, "exclusive mode"),
        ({"cuDevicePrimaryCtxRetain": 102}, 46, "no licence"),
        ({"cuModuleLoadData": 218}, 46, "driver 410"),
    ],
)
def test_a_gpu_that_refuses_our_kernel_is_not_a_faulty_one(tmp_path, card, code, reason):
    machine = machine_of(tmp_path, 2, parts=("cuda",)).set(refusal_code=code).set_gpu(1, **card)
    refused, sound = of(findings_of(machine, "smoke"), "kernel")
    assert (refused.status, refused.gpus, sound.status, sound.gpus) == ("unknown", [1], "pass", [0])
    assert reason in refused.summary


def test_an_unknown_error_from_a_gpu_that_admits_processes_blames_it(tmp_path):
    findings = findings_of(machine_of(tmp_path, 2).set_gpu(1, cuDevicePrimaryCtxRetain=999), "smoke")
    assert_names_only(findings, 1, "kernel", "fail", "gpu-faulty", "999")
