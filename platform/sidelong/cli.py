"""The command line. Each command imports what it needs, so that help and errors are instant."""

import gc
import shlex
import signal
import sys
import traceback
from pathlib import Path
from typing import Annotated, Any

import typer

from sidelong import __version__
from sidelong.errors import SidelongError, without_secrets
from sidelong.privacy import protect, redacted_text

app = typer.Typer(
    help="Continual-learning experiments on Ray. Try: sidelong run quickstart",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Experiment = Annotated[str, typer.Argument(help="A YAML file or a built-in name.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override any key, such as side.alpha=0.5."),
]
Again = Annotated[
    bool, typer.Option("--again", help="Train afresh, and keep the results so far in earlier/.")
]


def _overrides(pairs: list[str] | None) -> dict[str, Any]:
    from sidelong.config.reader import parse

    values = {}
    for pair in pairs or []:
        key, equals, text = pair.partition("=")
        if not (equals and key.strip() and text.strip()):
            raise SidelongError(f"--set {pair}: expected KEY=VALUE.")
        values[key] = parse(text, f"--set {key}")
    protect(values)
    return values


def _show_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command()
def run(
    experiment: Experiment,
    out: Annotated[
        str | None, typer.Option(help="The run folder, a path or a URI. [default: runs/NAME]")
    ] = None,
    overrides: Overrides = None,
    address: Annotated[
        str | None, typer.Option(help="The Ray cluster to join. [default: RAY_ADDRESS, or none]")
    ] = None,
    again: Again = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the settings, trials and shared stages.")
    ] = False,
) -> None:
    """Run an experiment. The same command again resumes it."""
    from sidelong.runner import driver

    if dry_run:
        print(driver.dry_run(experiment, _overrides(overrides)))
    else:
        _run(experiment, out, overrides, address, again, _how_to_resume(sys.argv[1:]))


def _how_to_resume(arguments: list[str]) -> str:
    """The command itself, unless it holds a secret or a local path."""
    resuming = [argument for argument in arguments if argument != "--again"]
    if all(redacted_text(argument) == argument for argument in resuming):
        return f"To resume:\n  sidelong {shlex.join(resuming)}"
    return f"To resume, run the same command{'' if resuming == arguments else ' without --again'}."


def _run(
    experiment: str, out: str | None, pairs: list[str] | None, address: str | None, again: bool, hint: str
) -> None:
    from sidelong.runner import driver

    try:
        results = driver.run(experiment, out, overrides=_overrides(pairs), address=address, again=again)
    except (KeyboardInterrupt, SystemExit):  # Ray turns SIGTERM into an exit.
        print(f"\nStopped. Finished stages are kept. {without_secrets(hint)}", file=sys.stderr)
        raise
    raise typer.Exit(1 if len(results.failures) else 0)


@app.command("list")
def list_parts() -> None:
    """List the built-in experiments, methods, networks, identifiers and data sets."""
    from sidelong import catalog
    from sidelong.config.reader import read
    from sidelong.locations import built_in_experiments

    groups = {
        "Experiments": {name: read(path)["description"] for name, path in built_in_experiments().items()},
        "Methods": {
            name: part.summary + ("" if "rl" in catalog.method_class(name).domains else " (images only)")
            for name, part in catalog.METHODS.items()
        },
    }
    for title, parts in (
        ("Networks", catalog.NETWORKS),
        ("Identifiers", catalog.IDENTIFIERS),
        ("Data sets", catalog.DATASETS),
    ):
        groups[title] = {name: part.summary for name, part in parts.items()}
    for title, summaries in groups.items():
        print(title, *(f"  {name:<24}{summary}" for name, summary in summaries.items()), "", sep="\n")


@app.command()
def report(
    runs: Annotated[list[str], typer.Argument(help="Run folders. Several are compared.")],
    to: Annotated[
        str | None, typer.Option(help="Where to write. [default: RUN/report, or ./report for several]")
    ] = None,
) -> None:
    """Write tables, figures and one HTML page."""
    from sidelong.report.page import report_on

    print(report_on(runs, to))


@app.command()
def ui(port: Annotated[int, typer.Option(min=1, max=65535, help="The port, on 127.0.0.1.")] = 5000) -> None:
    """Show the MLflow UI on the store that `run` uses."""
    from sidelong.tracking.ui import serve

    serve(port, lambda text: print(text, flush=True))


@app.command()
def export(
    run: Annotated[str, typer.Argument(help="A run folder or an MLflow run id.")],
    to: Annotated[str, typer.Option(help="The folder to write.")],
    variant: Annotated[
        str | None,
        typer.Option(help="Its name, or one of its values. [default: the best on validation, or the first]"),
    ] = None,
    seed: Annotated[int | None, typer.Option(help="[default: the lowest]")] = None,
    mark_unknown: Annotated[
        bool, typer.Option("--mark-unknown", help='Give task -1 for "none of my tasks".')
    ] = False,
    register: Annotated[
        str | None, typer.Option(metavar="NAME", help="Add it to MLflow's model registry.")
    ] = None,
) -> None:
    """Export an agent as ONNX, safetensors, an MLflow model and an RLModule."""
    from sidelong.export import bundle

    print(f"Exported {bundle.export(run, to, variant, seed, mark_unknown)} to {to}")
    if register:
        print(f"Registered as {bundle.register(to, register)}")


@app.command()
def play(
    agent: Annotated[str, typer.Argument(help="An export, a run folder or an MLflow run id.")],
    env: Annotated[
        str,
        typer.Argument(help="An id, module:Class, or '{env: ID, kwargs: {...}}'."),
    ],
    gif: Annotated[Path | None, typer.Option(help="Write the episodes to this file.")] = None,
    episodes: Annotated[int, typer.Option(min=1, max=1000)] = 3,
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Show an agent acting, and which expert it chose."""
    from sidelong import search_path
    from sidelong.config.environments import Environment
    from sidelong.config.reader import parse
    from sidelong.export import play as player
    from sidelong.export.sources import find, load
    from sidelong.plan.variants import validated

    task, loaded = validated(Environment, parse(env, "ENV")), load(agent)
    search_path.import_from(Path.cwd(), *search_path.current().folders)  # ENV is named from here.
    print(f"Playing {find(agent).trial}.")
    played = list(player.play(loaded, task, episodes, seed, film=gif is not None))
    print(*played, sep="\n")
    if gif:
        player.save_gif(played, gif)


@app.command()
def submit(
    experiment: Experiment,
    out: Annotated[
        str, typer.Option(help="The run folder: an absolute path that all nodes share, or a URI.")
    ],
    overrides: Overrides = None,
    address: Annotated[
        str, typer.Option(help="The cluster's dashboard, usually through a tunnel.")
    ] = "http://127.0.0.1:8265",
    again: Again = False,
) -> None:
    """Run an experiment on a cluster as a Ray job, with the files that it needs: 100 MiB at most."""
    from sidelong.cluster import jobs

    if "://" not in out and not out.startswith("/"):
        raise SidelongError(
            f"--out {out}: a job's own folder is deleted when it ends; give an absolute path or a URI."
        )
    parcel, order = jobs.pack(jobs.Order(experiment, out, overrides or [], again), _overrides(overrides))
    print(f"Sending {len(parcel.contents)} files, {parcel.size / 2**20:.1f} MiB.")
    if parcel.withheld:
        print(
            f"Not sent, as they look like credentials: {', '.join(sorted(f.name for f in parcel.withheld))}"
        )
    name = jobs.submit(order, parcel, address)
    print(f"Submitted {name}.")
    print(without_secrets(f"Follow:  ray job logs --follow --address {address} {name}"))
    print(without_secrets(f"Stop:    ray job stop --address {address} {name}"))


@app.command(hidden=True)
def job(title: Annotated[str, typer.Argument(help="What Ray's list of jobs shows.")]) -> None:
    """What `submit` starts on the cluster."""
    from sidelong.cluster.jobs import Order

    order = Order.take()
    hint = "To resume, submit it again" + (" without --again." if order.again else ".")
    _run(order.experiment, order.out, order.overrides, None, order.again, hint)


@app.command()
def fetch(
    run: Annotated[str, typer.Argument(help="The id of a sweep's parent run in MLflow.")],
    to: Annotated[Path, typer.Option(help="A new folder.")],
) -> None:
    """Download a sweep's tables, figures and report from MLflow."""
    from sidelong.tracking.store import download

    if to.exists() and any(to.iterdir()):
        raise SidelongError(f"{to} is not empty. Choose another --to.")
    download(run, to)
    print(to / "index.html")


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(prog_name="sidelong")
    except (SidelongError, OSError) as error:
        print(f"Error: {without_secrets(str(error))}", file=sys.stderr)
        sys.exit(2)
    except Exception as error:  # A fault of ours or of the user's code, whose traceback is worth showing.
        print(without_secrets("".join(traceback.format_exception(error))), end="", file=sys.stderr)
        sys.exit(1)
    finally:
        gc.freeze()  # Otherwise exiting takes a second, to walk all that Ray and MLflow imported.
