"""The commands for standing clusters and their jobs. As in main.py, each imports what it needs only when it runs."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from .flags import (
    AcceptPartial,
    Append,
    Conf,
    Format,
    FormatName,
    Fresh,
    Name,
    Overrides,
    RuntimeChoice,
    Script,
    ScriptFlags,
    Shards,
    StateDir,
    Variables,
    settings_of,
)
from .terminal import say

jobs = typer.Typer()
cluster = typer.Typer(help="Start, stop and inspect a standing cluster.", no_args_is_help=True, rich_markup_mode=None)

JobName = Annotated[str, typer.Argument(metavar="NAME", help="The job's name.", show_default=False)]
Address = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", envvar="SHARDJOIN_ADDRESS", help="The cluster's, from any machine.")
]
Config = Annotated[Path, typer.Argument(metavar="CONFIG.yaml", help="See the files in deploy/.", show_default=False)]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]


def _run_at(address: str | None, command: Callable[..., None], *arguments: object, is_passive: bool = False) -> None:
    """On the cluster's head, or without an address on this machine."""
    if address:
        from ..cluster.remote.client import reach

        reach(address).call(command, *arguments, is_passive=is_passive)
    else:
        command(*arguments)


@jobs.command()
def submit(
    script: Script,
    shards: Shards = None,
    runtime: Annotated[RuntimeChoice, typer.Option(help="A submitted job runs on Ray.")] = RuntimeChoice.auto,
    address: Address = None,
    name: Name = None,
    state_dir: StateDir = None,
    fresh: Fresh = False,
    append: Append = False,
    accept_partial: AcceptPartial = False,
    conf: Conf = None,
    overrides: Overrides = None,
    variables: Variables = None,
    output_format: Format = FormatName.table,
    report: Annotated[Path | None, typer.Option(help="Wait for the job's end, and write its counters here.")] = None,
) -> None:
    """Start a script on a standing cluster, where it outlives this command."""
    from ..cluster.launch.run import RunOptions
    from . import control, remote

    options = RunOptions(name or "", shards, runtime.value, address, state_dir, fresh, append, accept_partial)
    flags = ScriptFlags(script, conf, overrides, variables)
    if head := remote.head_elsewhere(address):
        remote.submit(head, flags, options, output_format, report)
    else:
        control.submit_job(*flags.job(options, report=report), output_format, report)


@jobs.command("list")
def list_(
    address: Address = None, conf: Conf = None, overrides: Overrides = None, output_format: Format = FormatName.table
) -> None:
    """List the jobs of this folder and those that were started from this machine, or with --address a cluster's."""
    from .control import list_jobs

    _run_at(address, list_jobs, settings_of(conf, overrides), output_format, is_passive=True)


@jobs.command()
def status(
    name: JobName,
    address: Address = None,
    state_dir: StateDir = None,
    conf: Conf = None,
    overrides: Overrides = None,
    output_format: Format = FormatName.table,
) -> None:
    """Show a job's figures, and say what holds its output up."""
    from .control import show_status

    _run_at(address, show_status, name, state_dir, settings_of(conf, overrides), output_format, is_passive=True)


@jobs.command()
def logs(
    name: JobName,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the job ends.")] = False,
    address: Address = None,
    state_dir: StateDir = None,
    conf: Conf = None,
    overrides: Overrides = None,
    output_format: Format = FormatName.table,
) -> None:
    """Show what has happened to a job."""
    from .control import show_log

    _run_at(address, show_log, name, state_dir, settings_of(conf, overrides), follow, output_format, is_passive=True)


@jobs.command()
def stop(
    name: JobName,
    drain: Annotated[bool, typer.Option("--drain", help="Flush all that is held, and end the job for good.")] = False,
    address: Address = None,
    state_dir: StateDir = None,
    conf: Conf = None,
    overrides: Overrides = None,
    output_format: Format = FormatName.table,
) -> None:
    """Stop a job with a snapshot, from which it can resume."""
    from .control import stop_job

    _run_at(address, stop_job, name, state_dir, settings_of(conf, overrides), drain, output_format)


@jobs.command()
def resume(
    name: JobName,
    shards: Annotated[int | None, typer.Option(metavar="N", help="By default, as last asked for.")] = None,
    address: Address = None,
    state_dir: StateDir = None,
    conf: Conf = None,
    overrides: Overrides = None,
    output_format: Format = FormatName.table,
) -> None:
    """Start a stopped or failed job again, from its state folder alone."""
    from . import control, remote

    job = name, state_dir, settings_of(conf, overrides)
    if head := remote.head_elsewhere(address):
        remote.resume(head, *job, shards, output_format)
    else:
        control.conclude_submission(control.restart_job(*job, address, shards, output_format), output_format, None)


@jobs.command()
def savepoint(
    name: JobName,
    to: Annotated[str | None, typer.Option(metavar="URI", help="By default savepoints/ in the state folder.")] = None,
    address: Address = None,
    state_dir: StateDir = None,
    conf: Conf = None,
    overrides: Overrides = None,
    output_format: Format = FormatName.table,
) -> None:
    """Copy a job's snapshot to a folder that later snapshots leave alone."""
    from . import control, remote

    job = name, state_dir, settings_of(conf, overrides)
    if address:
        remote.save(address, *job, to, output_format)
    else:
        control.save_job(*job, to, output_format)


@jobs.command()
def rescale(
    name: JobName,
    shards: Annotated[int, typer.Option(metavar="N", help="The new number of shards.", show_default=False)],
    address: Address = None,
    state_dir: StateDir = None,
    conf: Conf = None,
    overrides: Overrides = None,
    output_format: Format = FormatName.table,
) -> None:
    """Move a running job to another number of shards, on all the nodes that there are now."""
    from .control import rescale_job

    _run_at(address, rescale_job, name, state_dir, settings_of(conf, overrides), shards, output_format)


@jobs.command()
def dashboard(
    port: Annotated[int | None, typer.Option(min=0, max=65535, help="By default 8765, or else a free one.")] = None,
    metrics: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Also serve /metrics alone here.")] = None,
    state_dirs: Annotated[list[str] | None, typer.Option("--state-dir", metavar="URI", help="A job to show.")] = None,
    conf: Conf = None,
    overrides: Overrides = None,
) -> None:
    """Serve a read-only page of the jobs, and their Prometheus metrics, on loopback."""
    from ..cluster.monitor.known_jobs import known_folder_at
    from .dashboard.server import serve_until_stopped

    s3 = settings_of(conf, overrides).s3
    serve_until_stopped(port, metrics, [known_folder_at(uri, s3).location for uri in state_dirs or ()])


@cluster.command("start")
def start_node(
    address: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Join this head as a worker.")] = None,
    listen: Annotated[str | None, typer.Option(metavar="IP", help="This machine's address for other nodes.")] = None,
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="The head's. With --listen, 6379.")] = None,
    cpus: Annotated[int | None, typer.Option(min=1, max=4096, metavar="N", help="By default, the machine's.")] = None,
    autoscaling_config: Annotated[Path | None, typer.Option(metavar="FILE", help="For Ray's launcher.")] = None,
    output_format: Format = FormatName.table,
) -> None:
    """Start a head on this machine, or with --address a worker. A head is on loopback unless it has --listen."""
    from .clusters import nodes

    nodes.start_node(address, listen, port, cpus, autoscaling_config, output_format)


@cluster.command("stop")
def stop_nodes(conf: Conf = None, overrides: Overrides = None) -> None:
    """End what cluster start began on this machine. A head first stops its jobs."""
    from .clusters import nodes

    nodes.stop_nodes(settings_of(conf, overrides).s3)


@cluster.command("status")
def show_nodes(address: Address = None, output_format: Format = FormatName.table) -> None:
    """List the cluster's nodes and what runs on each."""
    from .clusters import nodes

    nodes.show_nodes(address, output_format)


@cluster.command()
def certify(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="For ca.pem, node.pem and node.key.")],
    hosts: Annotated[list[str], typer.Option("--host", metavar="HOST", help="An IP address or a name of this node.")],
) -> None:
    """Write the TLS files for a Ray node that something else starts, such as KubeRay."""
    from ..cluster.launch.adoption import certify

    certify(folder, hosts)


@cluster.command()
def serve(
    address: Annotated[str, typer.Option(metavar="HOST:PORT", envvar="RAY_ADDRESS", help="That of Ray's own head.")],
    listen: Annotated[str, typer.Option(metavar="IP", help="0.0.0.0 for all of this machine's.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port for clients.")] = 6380,
) -> None:
    """Serve clients on the head of a Ray that something else has started. A head of cluster start does so itself."""
    from ..cluster.launch.adoption import serve

    serve(address, listen, port, say)


@cluster.command()
def up(config: Config, yes: Yes = False) -> None:
    """Launch a cluster on other machines, or bring it up to date with its file."""
    from .clusters import launch

    launch.up(config, yes)


@cluster.command()
def down(config: Config, yes: Yes = False) -> None:
    """End a cluster that cluster up launched."""
    from .clusters import launch

    launch.down(config, yes)
