"""The stand-in's events read a simulated clock: a call takes 5 us, plus its bus bytes at `nccl_gbps`."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpudoctor.diagnosis.nccl.record import pairings
from gpudoctor.doctor.nccl_test.flags import parse_size
from gpudoctor.model.errors import InputError
from tests.nccl.machines import Machine
from tests.support.standin import bare_python


def test_every_collective_has_nccl_tests_sizes_and_formulas(tmp_path):
    done = Machine(tmp_path, 3, nccl_gbps=1).test(
        "--collective", "all", "-b", "100000", "-e", "100000", "-n", 3
    )
    assert done.code == 0
    piece = 100000 // 3 // 16 * 4
    expected = {
        "all_reduce": (25000, 100000, 4 / 3),
        **dict.fromkeys(("broadcast", "reduce", "sendrecv"), (25000, 100000, 1)),
        **dict.fromkeys(("all_gather", "reduce_scatter", "alltoall"), (piece, piece * 12, 2 / 3)),
    }
    rows = {row["collective"]: row for row in done.report["nccl"]["measurements"]}
    assert rows.keys() == expected.keys()
    for name, (count, size, factor) in expected.items():
        assert (rows[name]["count"], rows[name]["size"]) == (count, size)
        for timing in (rows[name]["out_of_place"], rows[name]["in_place"]):
            # Exactly one call's time, so neither the checks nor the warm-up are in it.
            assert timing["microseconds"] == pytest.approx(5 + size * factor / 1e3, rel=1e-3)
            assert timing["algbw"] == pytest.approx(size / timing["microseconds"] / 1e3, rel=1e-3)
            assert timing["busbw"] == pytest.approx(timing["algbw"] * factor, rel=1e-3)
        assert rows[name]["in_place"]["wrong"] == (None if name in ("sendrecv", "alltoall") else 0)


@pytest.mark.parametrize("ranks", [3, 9])
def test_every_type_and_reduction_is_exact_for_any_number_of_ranks(tmp_path, ranks):
    done = Machine(tmp_path, ranks).test("-d", "all", "-o", "all", "-e", "2K", "-n", 1, "--narrow-for", 0)
    assert done.code == 0, done.top
    assert len(done.report["nccl"]["measurements"]) == 10 * 6


def test_the_table_has_nccl_tests_columns_and_counts_wrong_elements(tmp_path):
    machine = Machine(tmp_path).fault("wrong", gpus=1, at="broadcast", type=4)
    flags = [
        "--collective",
        "broadcast",
        "-d",
        "int64",
        "-b",
        "8",
        "-e",
        "1K",
        "-f",
        "8",
        "-n",
        "2",
        "-w",
        "0",
        "--narrow-for",
        "0",
    ]
    done = machine.run("nccl-test", "--python", bare_python(), *flags)
    lines = [line.split() for line in done.out.splitlines()]
    assert [
        "#",
        "size",
        "count",
        "type",
        "redop",
        "root",
        "time",
        "algbw",
        "busbw",
        "#wrong",
        "time",
        "algbw",
        "busbw",
        "#wrong",
    ] in lines
    rows = [line for line in lines if line[2:3] == ["int64"]]
    assert [(row[0], row[1], row[8], row[12]) for row in rows] == [
        (f"{8 * n}", f"{n}", "1", "1") for n in (1, 8, 64)
    ]
    assert done.code == 1


def test_min_busbw_is_a_gate(tmp_path):
    machine = Machine(tmp_path, nccl_gbps=10)
    assert machine.test("-e", "1M", "-n", 1, "--min-busbw", 9).code == 0
    assert machine.test("-e", "1M", "-n", 1, "--min-busbw", 11).causes == ["nccl-low-bandwidth"]


@pytest.mark.parametrize(("gbps", "status"), [(300, "pass"), (20, "warn")])
def test_the_peak_is_held_against_the_links(tmp_path, gbps, status):
    machine = Machine(tmp_path, nccl_gbps=gbps)
    for gpu in range(2):
        machine.set_gpu(gpu, nvlinks=18, memory=1 << 30)
    done = machine.test("-b", "64M", "-n", 1, "-c", 0)
    (finding,) = done.of("nccl-bandwidth")
    assert (finding["status"], done.report["nccl"]["limit_busbw"]) == (status, 450)
    assert "NVLink limit of 450 GB/s" in finding["summary"]


def test_bridged_pairs_leave_pcie_as_the_limit(tmp_path):
    machine = Machine(tmp_path, 4)
    for gpu in range(4):
        machine.set_gpu(gpu, nvlinks=12, nvlink_peer=gpu ^ 1, pci_switch=gpu // 2)
    machine.fault(3, at="init")  # the links are read first, and no trial is needed
    summary = machine.test("--narrow-for", 0).report["nccl"]
    assert [link["kind"] for link in summary["links"]] == ["NV12", "SYS", "SYS", "SYS", "SYS", "NV12"]
    assert summary["limit_busbw"] == pytest.approx(31.5, abs=0.1)
    assert machine.test("--gpus", "2,3", "--narrow-for", 0).report["nccl"]["limit_busbw"] == 300


@pytest.mark.parametrize("remote_type", [{}, {"nvlink_remote_type": "none"}], ids=["told", "before 470"])
@pytest.mark.parametrize(("far_end", "kind"), [({}, "NV2"), ({"nvlink_peer": 2}, "PIX")])
def test_links_to_a_gpu_that_is_hidden_are_no_switch(tmp_path, remote_type, far_end, kind):
    machine = Machine(tmp_path, 3).set_gpu(2, nvmlDeviceGetHandleByIndex_v2=4).fault(3, at="init")
    for gpu in range(2):
        machine.set_gpu(gpu, nvlinks=2, **far_end, **remote_type)
    (link,) = machine.test("--gpus", "0,1", "--narrow-for", 0).report["nccl"]["links"]
    assert link["kind"] == kind


def test_one_slow_pair_is_marked_among_eight_gpus(tmp_path):
    machine = Machine(tmp_path, 8, nccl_slow_gpus="2,5", nccl_slow_gbps=1)
    done = machine.run("nccl-test", "--python", bare_python(), "--pairs", "-e", "64K", "--strict")
    matrix = {line.split()[0]: line.split()[1:] for line in done.out.splitlines() if line.startswith("  GPU")}
    assert [(gpu, row.index(cell)) for gpu, row in matrix.items() for cell in row if "*" in cell] == [
        ("GPU2", 5),
        ("GPU5", 2),
    ]
    assert "warning[nccl-low-bandwidth]: the pair of GPUs 2, 5 is slow" in done.out
    assert done.code == 1


def test_the_deep_check_measures_too(tmp_path):
    done = Machine(tmp_path).check("--level", "deep", "--only", "nccl-collectives,nccl-bandwidth")
    assert done.code == 0
    assert "peak bus bandwidth" in done.of("nccl-bandwidth")[0]["summary"]


@pytest.mark.parametrize("ranks", range(2, 12))
def test_the_rounds_hold_every_pair_once(ranks):
    rounds = list(pairings(range(ranks)))
    assert sorted(pair for pairs in rounds for pair in pairs) == [
        (a, b) for a in range(ranks) for b in range(a + 1, ranks)
    ]
    assert all(len({rank for pair in pairs for rank in pair}) == 2 * len(pairs) for pairs in rounds)


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 1024), st.sampled_from("KMGkmg"), st.text(max_size=8))
def test_sizes_are_binary_and_anything_else_is_refused(number, unit, junk):
    assert parse_size("-b", f"{number}{unit}") == number << {"k": 10, "m": 20, "g": 30}[unit.lower()]
    try:
        assert parse_size("-b", junk) > 0
    except InputError as error:
        assert "\n" not in str(error)
