"""Flink's `s3.*` options. The only store that these tests connect to is their own."""

import os
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import pytest
from harness import Background, plan_of, run_plan, shardjoin, wait_for
from services.s3_server import SECRET_KEY as SECRET

from shardjoin.cli.flags import ScriptFlags, settings_of
from shardjoin.cluster.launch.run import RunOptions, state_folder_of
from shardjoin.cluster.monitor.job_record import JobRecord
from shardjoin.cluster.monitor.known_jobs import KnownJob, find_job, known_jobs
from shardjoin.connectors.storage.folder import Folder
from shardjoin.connectors.storage.listing import list_files
from shardjoin.connectors.storage.s3 import configured, without_keys
from shardjoin.plan.core.errors import UserError

KEYS = {"s3.access-key": "AKIDEXAMPLE", "s3.secret-key": SECRET}
JOB = """CREATE TABLE i (n INT) WITH ('connector' = 'filesystem', 'path' = 's3p://BUCKET/in', 'format' = 'json');
CREATE TABLE o (n INT) WITH ('connector' = 'filesystem', 'path' = 's3n://BUCKET/out', 'format' = 'json');
INSERT INTO o SELECT n FROM i;"""


@pytest.fixture(autouse=True)
def no_other_store(here, monkeypatch, s3_endpoint):
    """Even a fault in passing the options on must lead to no other host than this one."""
    for name in [name for name in os.environ if name.startswith("AWS_") and "METADATA" not in name]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    monkeypatch.setenv("SHARDJOIN_HOME", str(here / "home"))


@pytest.fixture
def bucket(s3_uri):
    folder = Folder.at(s3_uri.replace("/data?", "?"))
    (folder / "in").write("a.json", b'{"n": 1}\n{"n": 2}\n')
    return folder


@pytest.fixture
def options(s3_endpoint, bucket):
    return KEYS | {"s3.endpoint": f"http://{s3_endpoint}", "state.checkpoints.dir": f"s3a://{bucket.path}/state"}


def flags(options):
    return [f"{key}={value}" for key, value in options.items()]


def arguments(options, uri="s3a://logs/x"):
    """What Arrow's client is built with. Building one connects to nothing."""
    return Folder.at(configured(uri, settings_of(None, flags(options)).s3)).filesystem.__reduce__()[1][0]


def contents(folder):
    return b"".join(folder.read(file.inner).to_pybytes() for file in list_files(folder) or [])


@pytest.mark.parametrize("prefix", ["s3.", "fs.s3a.", "s3a.", "presto.s3.", "fs.s3a.bucket.logs."])
@pytest.mark.parametrize("joint", "-.")
def test_every_spelling(prefix, joint):
    given = {"access key": "id", "secret key": SECRET, "session token": "a+b=", "endpoint": "127.0.0.1:9"}
    given |= {"endpoint region": "north-9", "connection ssl enabled": "false", "path style access": "true"}
    found = arguments({prefix + name.replace(" ", joint): value for name, value in given.items()})
    names = ("access_key", "secret_key", "session_token", "endpoint_override", "region", "scheme")
    assert [found[name] for name in names] == ["id", SECRET, "a+b=", "127.0.0.1:9", "north-9", "http"]


@pytest.mark.parametrize(
    "options, uri, expected",
    [
        ({"s3.endpoint": "store.invalid"}, "s3://b/x", {"force_virtual_addressing": "true", "region": "us-east-1"}),
        (
            {"s3.endpoint": "store.invalid", "s3.path.style.access": "true"},
            "s3://b",
            {"force_virtual_addressing": None},
        ),
        ({"s3.endpoint": "http://127.0.0.1:9/"}, "s3://b", {"force_virtual_addressing": None, "scheme": "http"}),
        ({"s3.endpoint": "s3.eu-west-3.store.invalid"}, "s3://b", {"region": "eu-west-3"}),
        ({"s3.endpoint": "all", "s3.bucket.a.b.endpoint": "own"}, "s3://a.b/x", {"endpoint_override": "own"}),
        ({"s3.endpoint": "all", "s3.bucket.a.b.endpoint": "own"}, "s3://a/x", {"endpoint_override": "all"}),
        (
            {"s3.endpoint": "all", **KEYS},
            "s3://b?endpoint_override=own",
            {"endpoint_override": "own", "keys_file": None},
        ),
    ],
)
def test_where_the_store_is(options, uri, expected):
    query = dict(parse_qsl(urlsplit(configured(uri, settings_of(None, flags(options)).s3)).query, True))
    assert {name: query.get(name) for name in expected} == expected


@pytest.mark.parametrize(
    "options, message",
    [
        ({"s3.endpont": "127.0.0.1:9"}, "closest known option is 's3.endpoint'"),
        ({"s3.endpoint": f"http://me:{SECRET}@127.0.0.1:9"}, "without a login"),
        ({"s3.path.style.access": "yes"}, "'true' or 'false'"),
        ({"s3.endpoint": "127.0.0.1:9", "s3.secret-key": SECRET}, "'s3.access-key' is not set"),
    ],
)
def test_a_wrong_option_is_refused_without_its_value(options, message):
    with pytest.raises(UserError, match=message) as caught:
        arguments(options)
    assert "topsecretkey" not in str(caught.value)


@pytest.mark.parametrize("scheme", ["s3a", "s3p"])
def test_set_reaches_source_sink_and_state_folder(bucket, options, scheme):
    options = options | {"state.checkpoints.dir": f"{scheme}://{bucket.path}/state"}
    plan = plan_of(
        "".join(f"SET '{key}' = '{value}';" for key, value in options.items()) + JOB.replace("BUCKET", bucket.path)
    )
    run_plan(plan)
    assert (contents(bucket / "out"), plan.notes) == (b'{"n":1}\n{"n":2}\n', ())
    assert b"manifests" not in contents(Folder.at(".")) and (bucket / "state/job/manifests").names()
    assert "secret" not in repr(plan) and b"secret" not in contents(bucket)


@pytest.mark.parametrize("given_by", ["--set", "environment"])
def test_keys_that_came_from_no_file_are_asked_for_again(bucket, options, monkeypatch, given_by):
    Path("job.sql").write_text(JOB.replace("BUCKET", bucket.path))
    plan, run_options, record = ScriptFlags(Path("job.sql"), overrides=flags(options)).job(RunOptions(""))
    state = state_folder_of(plan, run_options)
    record.save(state)
    KnownJob(state).register()
    (state / "status").write("1.json", b'{"name": "job", "state": "stopped"}')
    faults = []
    assert known_jobs(faults.append) == [] and "--conf or --set" in faults[0]
    with pytest.raises(UserError, match="never stored"):
        JobRecord.load(state).plan()
    given = settings_of(None, flags(KEYS) if given_by == "--set" else [])
    if given_by == "environment":
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "AKIDEXAMPLE")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    for state_dir in (None, f"s3p://{bucket.path}/state/job"):
        job, _ = find_job("job", state_dir, given)
        assert job.state.location == state.location != without_keys(state.location)
    assert run_plan(JobRecord.load(job.state).plan(given.s3), state_dir=state.location).status.rows_out == 2


@pytest.mark.slow
def test_a_job_with_a_conf_file_is_steered_and_saved_without_it_and_no_file_holds_the_keys(bucket, options):
    Path("../flink-conf.yaml").write_text("".join(f"{key}: {value}\n" for key, value in options.items()))
    Path("job.sql").write_text(
        JOB.replace("BUCKET", bucket.path).replace("/in',", "/in', 'source.monitor-interval' = '1 s',")
    )
    run = ("run", "job.sql", "--conf", "../flink-conf.yaml", "--set", "execution.checkpointing.interval=500ms")
    with Background(*run) as job:
        wait_for(lambda: job.process.poll() is not None or contents(bucket / "out"))
        done = [shardjoin("stop", "job")]
        assert job.wait() == 0
    done += [shardjoin("savepoint", "job", "--to", f"s3a://{bucket.path}/saved"), shardjoin("explain", *run[1:])]
    assert [each.returncode for each in done] == [0, 0, 0]
    (bucket / "in").write("b.json", b'{"n": 3}\n')
    start = ("--set", f"execution.savepoint.path=s3p://{bucket.path}/saved", "--name", "next", "--runtime", "inline")
    with Background(*run, *start) as job:
        wait_for(lambda: job.process.poll() is not None or b"3" in contents(bucket / "out"))
    assert sorted(contents(bucket / "out").split()) == [b'{"n":1}', b'{"n":2}', b'{"n":3}']
    assert "has gone on in this job's output" in shardjoin(*run).stderr
    kept = contents(bucket) + contents(Folder.at(".")) + "".join(each.stdout + each.stderr for each in done).encode()
    assert b"secret" not in kept and b"AKIDEXAMPLE" not in kept
