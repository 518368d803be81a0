"""Planted faults, each of which the experiments must tell from the others."""

import json
import shutil

import pytest

from tests.nccl.machines import Machine, experiments
from tests.support import processes
from tests.support.command import gpudoctor
from tests.support.standin import bare_python, uuid_of

P2P_OFF = "NCCL_P2P_DISABLE=1"
FEW_SWITCHES = {"nccl_version": 21403}  # it has neither NVLS nor cuMem, which saves three experiments
ONLY = ("--only", "nccl-collectives")


def the_failure(done):
    assert done.code == 1, done
    (finding,) = done.findings("fail")
    return finding


@pytest.mark.parametrize("command", ["test", "check"])
def test_one_wrong_bit_on_one_rank_names_that_gpu(tmp_path, command):
    finding = the_failure(getattr(Machine(tmp_path, **FEW_SWITCHES).fault("wrong", gpus=1), command)())
    assert (finding["cause"], finding["gpus"]) == ("gpu-faulty", [1])
    assert uuid_of(1) in finding["summary"]
    assert "1 of 16411 elements" in finding["evidence"][0]["text"]


@pytest.mark.parametrize(
    "where",
    [{"at": name} for name in ("reduce", "all_gather", "reduce_scatter", "sendrecv", "alltoall")]
    + [{"type": 0}, {"type": 9}],
)
def test_the_device_finds_one_wrong_bit_in_any_collective_or_type(tmp_path, where):
    finding = the_failure(Machine(tmp_path).fault("wrong", gpus=1, **where).test("--narrow-for", 0))
    assert finding["gpus"] == [1]
    assert ": 1 of " in finding["evidence"][0]["text"]


def test_a_card_that_spoils_every_ranks_sum_is_found_among_eight(tmp_path):
    done = Machine(tmp_path, 8, **FEW_SWITCHES).fault("garble", gpus=5).check(*ONLY)
    finding = the_failure(done)
    assert (finding["cause"], finding["gpus"]) == ("gpu-faulty", [5])
    assert "export CUDA_VISIBLE_DEVICES=0,1,2,3,4,6,7" in finding["fix"][0]


def test_a_bad_link_is_told_from_a_bad_card(tmp_path):
    machine = Machine(tmp_path, 8, **FEW_SWITCHES).fault("async 2", gpus="3,4")
    for gpu in range(8):
        machine.set_gpu(gpu, nvlinks=18)
    finding = the_failure(machine.test())
    assert (finding["cause"], finding["gpus"]) == ("gpu-nvlink", [3, 4])
    assert "link between GPU 3 and GPU 4" in finding["summary"]


def test_a_rank_that_crashes_is_named(tmp_path):
    finding = the_failure(Machine(tmp_path, 8, **FEW_SWITCHES).fault("crash", gpus=6).test())
    assert finding["gpus"] == [6]
    assert "crashed in ncclAllReduce (SIGSEGV)" in finding["summary"]
    assert processes.none_left(tmp_path)


def test_a_hang_that_turning_p2p_off_cures(tmp_path):
    done = Machine(tmp_path, 8).fault("hang", cure=P2P_OFF).test("--timeout", 8)
    finding = the_failure(done)
    assert (finding["cause"], finding["confidence"]) == ("nccl-p2p", "certain")
    assert done.report["nccl"]["workaround"] == f"export {P2P_OFF}"
    assert finding["fix"][0].endswith(f"seen to pass\nexport {P2P_OFF}")
    assert "ACS" in finding["fix"][1]
    assert [(purpose, outcome) for purpose, _, outcome in experiments(done)[-3:]] == [
        ("switch", "passed"),
        ("control", "failed"),
        ("confirm", "passed"),
    ]
    assert processes.none_left(tmp_path)


def test_the_one_setting_that_breaks_it_is_named(tmp_path):
    machine = Machine(tmp_path, **FEW_SWITCHES).fault(5, at="init", needs="NCCL_NTHREADS=64")
    done = machine.test(env={"NCCL_BUFFSIZE": 1 << 22, "NCCL_NTHREADS": 64, "NCCL_PROTO": "Simple"})
    assert the_failure(done)["cause"] == "nccl-setting"
    assert done.report["nccl"]["workaround"] == "unset NCCL_NTHREADS"


def test_a_failure_that_stops_by_itself_is_credited_to_nothing(tmp_path):
    done = Machine(tmp_path).fault("async 2", times=2).test()
    finding = the_failure(done)
    assert "intermittent" in finding["summary"]
    assert (finding["cause"], done.report["nccl"]["workaround"]) == ("unknown", None)
    assert "P2P" not in json.dumps(finding)


def test_a_library_that_moves_nothing_fails_and_no_card_is_blamed(tmp_path):
    finding = the_failure(Machine(tmp_path, nccl_moves_nothing=1).test("--narrow-for", 0))
    assert (finding["cause"], finding["gpus"]) == ("library-bug", [])
    assert "wrote nothing" in finding["summary"]


def test_a_gpu_that_runs_none_of_our_kernels_cannot_pass(tmp_path):
    assert the_failure(Machine(tmp_path).set_gpu(1, runs_nothing=1).test())["gpus"] == [1]


def test_a_fault_of_grouped_calls_alone_is_found(tmp_path):
    finding = the_failure(Machine(tmp_path).fault(1, grouped=1).test("--narrow-for", 0))
    assert "ncclGroupEnd returned 1" in finding["summary"]
    assert "one process drove them all" in finding["notes"][0]


@pytest.mark.parametrize(
    ("warning", "code", "causes"),
    [
        (
            "Cuda failure 'CUDA driver version is insufficient for CUDA runtime version'",
            1,
            ["nccl-version-mismatch"],
        ),
        ("Call to ibv_reg_mr failed with error Cannot allocate memory", 1, ["memlock-limit"]),
        ("Cuda failure 'out of memory'", 3, []),
    ],
)
def test_nccls_own_warning_gives_the_cause(tmp_path, warning, code, causes):
    done = Machine(tmp_path).fault(1, at="init", warn=warning).test("--narrow-for", 0)
    assert (done.code, done.causes) == (code, causes)


def test_a_full_gpu_is_not_broken(tmp_path):
    done = Machine(tmp_path).set_gpu(1, used=63 << 20).test()
    assert done.code == 3
    assert "not enough free memory" in done.top["summary"]


def test_the_budget_ends_the_experiments_and_keeps_the_failure(tmp_path):
    done = Machine(tmp_path).fault("hang").test("--timeout", 3, "--narrow-for", 1)
    assert "not finished" in the_failure(done)["notes"][-1]
    assert experiments(done) == [("test", [0, 1], "failed"), ("repeat", [0, 1], "stopped")]


def test_the_reference_copy_stands_in_for_a_missing_one_and_convicts_a_broken_one(tmp_path):
    machine = Machine(tmp_path, **FEW_SWITCHES)
    own = tmp_path / "site/nvidia/nccl/lib"
    own.mkdir(parents=True)
    for name in ("libnccl.so.2", "scenario"):
        shutil.copy(machine.folder / name, own)
    python = bare_python()
    isolated = tmp_path / "python"  # PYTHONPATH gives gpudoctor its copy, and must not give the job one
    isolated.write_text(f'#!/bin/sh\nunset PYTHONPATH\nexec {python} "$@"\n')
    isolated.chmod(0o755)

    def run():
        return machine.run("nccl-test", "--json", "--python", isolated, env={"PYTHONPATH": tmp_path / "site"})

    machine.fault(3, at="init")
    finding = the_failure(run())
    assert finding["cause"] == "library-bug"
    assert finding["fix"][0].endswith(f"LD_PRELOAD={own}/libnccl.so.2")
    (machine.folder / "libnccl.so.2").unlink()
    done = run()
    assert (done.code, done.report["nccl"]["is_reference"]) == (0, True)
    assert "gpudoctor's own copy" in done.of("nccl-collectives")[0]["summary"]


def test_a_saved_snapshot_replays_the_failure_on_another_machine(tmp_path):
    machine, saved = (
        Machine(tmp_path, 4, **FEW_SWITCHES).fault("garble", gpus="1,2"),
        tmp_path / "snapshot.json",
    )
    machine.run("snapshot", "--level", "smoke", "--python", bare_python(), "-o", saved)
    finding = the_failure(gpudoctor("check", "--from", saved, "--json"))
    assert (finding["cause"], finding["gpus"]) == ("nccl-p2p", [1, 2])
    assert len(json.dumps(json.loads(saved.read_text())["nccl"])) < 40_000
