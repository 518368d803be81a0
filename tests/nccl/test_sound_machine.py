import json

import pytest

from tests.nccl.machines import Machine, experiments
from tests.support import processes
from tests.support.standin import Standin, bare_python, uuid_of


@pytest.mark.parametrize("gpus", [2, 8])
def test_a_sound_machine_passes_with_no_warning(tmp_path, gpus):
    machine, everyone = Machine(tmp_path, gpus), list(range(gpus))
    for done in (machine.check(), tested := machine.test()):
        assert (done.code, done.report["status"]) == (0, "pass"), done
        (finding,) = done.of("nccl-collectives")
        assert (finding["status"], finding["gpus"]) == ("pass", everyone)
    assert "7 collectives" in finding["summary"]
    assert tested.report["nccl"]["transports"] == ["P2P/CUMEM"]
    assert [
        each["description"].endswith("from one process") for each in tested.report["nccl"]["experiments"]
    ] == [False, True]
    assert processes.none_left(tmp_path)


def test_only_the_named_gpus_take_part(tmp_path):
    machine = Machine(tmp_path, 4).fault("wrong", gpus=0)
    done = machine.test("--gpus", f"3,{uuid_of(1)}")
    assert (done.code, [rank["gpu"] for rank in done.report["nccl"]["ranks"]]) == (0, [3, 1])
    assert machine.test("--gpus", "1,9").causes == ["device-ordinal"]


def test_one_rank_proves_no_collective(tmp_path):
    machine = Machine(tmp_path, 1)
    (tested,), (checked,) = machine.test().of("nccl-collectives"), machine.check().of("nccl-collectives")
    assert tested["status"] == checked["status"] == "skip"
    assert "one rank proves no collective" in tested["summary"]


def test_two_ranks_can_share_a_gpu_and_the_report_says_what_that_leaves_out(tmp_path):
    done = Machine(tmp_path, 1).test("--ranks-per-gpu", 2)
    (finding,) = done.of("nccl-collectives")
    assert (done.code, finding["status"], done.report["nccl"]["transports"]) == (0, "pass", ["NET/Socket"])
    assert "proves nothing about peer-to-peer" in finding["notes"][0]
    assert experiments(done) == [("test", [0, 1], "passed")]


@pytest.mark.parametrize(("version", "count"), [(2402, 5), (2708, 7), (21003, 7)])
def test_an_old_nccl_is_asked_only_for_what_it_has(tmp_path, version, count):
    done = Machine(tmp_path, 3, nccl_version=version).test()
    (finding,) = done.of("nccl-collectives")
    assert done.code == 0
    assert f"{count} collectives" in finding["summary"]
    assert ("sendrecv" in json.dumps(finding["notes"])) == (count == 5)


def test_an_nccl_built_for_cuda_10_is_not_asked_for_bfloat16(tmp_path):
    machine = Machine(tmp_path, nccl_version=21403, nccl_for_cuda_10=1)
    library = machine.folder / "libnccl.so.2"
    library.write_bytes(library.read_bytes().replace(b"x.xx.x+cudaxx.x", b"2.14.3+cuda10.2"))
    (finding,) = machine.test().of("nccl-collectives")
    assert finding["status"] == "pass"


@pytest.mark.parametrize(("capability", "extra"), [(70, "cu12"), (75, "cu13")])
def test_the_extra_that_is_advised_has_code_for_the_gpus(tmp_path, capability, extra):
    done = Standin(tmp_path, capability=capability).run("nccl-test", "--python", bare_python(), "--json")
    assert f"'.[{extra}]'" in done.of("nccl-collectives")[0]["fix"][0]


@pytest.mark.parametrize("code", [46, 101, 805])
def test_a_gpu_that_admits_no_rank_is_no_fault_of_nccl(tmp_path, code):
    done = Machine(tmp_path).set_gpu(1, cuDevicePrimaryCtxRetain=code).test()
    (finding,) = done.of("nccl-collectives")
    assert (done.code, finding["status"]) == (3, "unknown")
    assert "no collective ran on GPU 1" in finding["summary"]


def test_without_nccl_check_skips_and_nccl_test_has_no_verdict(tmp_path):
    machine = Standin(tmp_path, cuda=12040, driver="550.54.15")
    for command, code, status in (("check", 0, "skip"), ("nccl-test", 3, "unknown")):
        done = machine.run(command, "--python", bare_python(), "--json")
        (finding,) = done.of("nccl-collectives")
        assert (done.code, finding["status"]) == (code, status)
        assert "pip install '.[cu12]'" in finding["fix"][0]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--gpus", "0,x"], "--gpus"),
        (["--gpus", "0,0"], "twice"),
        (["--gpus", "0", "-g", "2"], "not both"),
        (["--python", "/bin/true"], "/bin/true"),
        (["--nccl-lib", "/no/such/libnccl.so.2"], "No such file"),
        (["--nccl-lib", __file__], "not a shared library"),
        (["--nccl-lib", "/dev/null"], "not a file"),
        (["--nccl-lib", "/bin/true"], "not NCCL"),
        (["-b", "8X"], "-b"),
        (["-b", "2M", "-e", "1M"], "larger"),
        (["-b", "8", "-e", "1G", "-i", "8"], "rows"),
        (["-d", "flaot"], "did you mean float"),
        (["-o", "xor"], "choose from"),
        (["-n", "0"], "-n"),
        (["-r", "2"], "no rank 2"),
        (["--min-busbw", "nan"], "--min-busbw"),
        (["--narrow-for", "nan"], "--narrow-for"),
        (["--rendezvous", "localhost"], "HOST:PORT"),
        (["--rendezvous", "localhost:29777"], "needs a rank"),
    ],
)
def test_a_wrong_call_is_refused_in_one_line(tmp_path, arguments, words):
    Machine(tmp_path).run("nccl-test", *arguments).assert_refused(words)
