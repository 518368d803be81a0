"""What users have stored must open, whole, in every later release. Never change a file in `stored/`."""

import json
import sys
from pathlib import Path

import jsonschema
import msgspec
import pytest

from gpudoctor.doctor.gate.policy import Policy
from gpudoctor.doctor.gate.policy_file import load_policy
from gpudoctor.doctor.output.json import render_json
from gpudoctor.doctor.snapshot_file import load_snapshot
from tests.gate.hostile import hostile_report
from tests.support.command import gpudoctor
from tests.support.lab import CHECKOUT, run

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

STORED = Path(__file__).with_name("stored")
SNAPSHOT, POLICY = STORED / "simulated-snapshot-0.1.0.json", STORED / "policy-0.1.0.toml"


def published(name):
    return json.loads((CHECKOUT / f"gpudoctor/model/schemas/{name}.json").read_text())


def assert_holds(value, stored, place="$"):
    """Every stored value is in the record that was read, under the same name."""
    if isinstance(value, msgspec.Struct) and isinstance(stored, dict):
        names = dict(zip(value.__struct_encode_fields__, value.__struct_fields__, strict=True))
        for key, item in stored.items():
            assert_holds(getattr(value, names[key]), item, f"{place}.{key}")
    elif isinstance(stored, dict):
        for key, item in stored.items():
            assert_holds({str(name): each for name, each in value.items()}[key], item, f"{place}.{key}")
    elif isinstance(stored, list):
        items = msgspec.structs.astuple(value) if isinstance(value, msgspec.Struct) else value
        for item, each in zip(items, stored, strict=True):
            assert_holds(item, each, place + "[]")
    else:
        assert value == stored, place


def test_the_stored_snapshot_and_policy_open_whole():
    assert_holds(load_snapshot(SNAPSHOT), json.loads(SNAPSHOT.read_text()))
    assert_holds(load_policy(POLICY), tomllib.loads(POLICY.read_text()))


def test_they_give_the_verdict_that_they_gave():
    done = gpudoctor("check", "--from", SNAPSHOT, "--policy", POLICY, "--json")
    assert (done.code, set(done.causes)) == (1, {"gpu-faulty", "policy-unmet"})
    assert [(each["cause"], each["ignored"]) for each in done.findings("warn")] == [
        ("gpu-ecc", "a known card")
    ]
    assert done.top["gpus"] == [1]


@pytest.mark.parametrize("number", ["NaN", "Infinity", "1e999"])
def test_a_snapshot_that_was_edited_to_hold_no_number_is_refused(tmp_path, number):
    edited = tmp_path / "edited.json"
    edited.write_text(SNAPSHOT.read_text().replace("86400.0", number))
    done = gpudoctor("check", "--from", edited)
    assert done.code == 2
    assert "NaN or an infinity" in done.err


def test_the_stored_paste_reads_back():
    assert gpudoctor("explain", STORED / "simulated-paste-0.1.0.md", "--json").causes == ["gpu-faulty"]


def test_the_published_schemas_are_current(tmp_path):
    run(sys.executable, CHECKOUT / "scripts/write-schemas", tmp_path)
    for name in ("report", "snapshot", "policy"):
        jsonschema.Draft202012Validator.check_schema(published(name))
        assert published(name) == json.loads((tmp_path / f"{name}.json").read_text()), (
            "run .venv/bin/python scripts/write-schemas"
        )
    assert gpudoctor("schema", "report").report == published("report")


def test_snapshots_and_policies_validate(deep_snapshot):
    for path in (SNAPSHOT, deep_snapshot):
        jsonschema.validate(json.loads(path.read_text()), published("snapshot"))
    for path in (POLICY, CHECKOUT / "examples/policy.toml"):
        jsonschema.validate(tomllib.loads(path.read_text()), published("policy"))
    assert set(published("policy")["properties"]) == set(Policy.__struct_encode_fields__)


def test_every_commands_report_validates(deep_snapshot):
    validator = jsonschema.Draft202012Validator(published("report"))
    report = json.loads(render_json(hostile_report()))
    validator.validate(report)
    del report["findings"][0]["consequences"][0]["cause"]
    assert not validator.is_valid(report)
    for arguments in (
        ["check", "--from", SNAPSHOT],
        ["diff", SNAPSHOT, deep_snapshot],
        ["explain", "-"],
        ["nccl-test"],
        ["libs", "/bin/sh"],
    ):
        report = gpudoctor(*arguments, "--json", stdin=b"CUDA error: misaligned address\n").report
        validator.validate(report)
        assert report.keys() <= validator.schema["properties"].keys()
