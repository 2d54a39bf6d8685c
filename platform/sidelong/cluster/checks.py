"""What would make a sweep hang or fail on a cluster, found before it starts."""

import contextlib
import pickle
import uuid
from collections.abc import Callable, Iterator
from typing import NamedTuple

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from sidelong import __version__
from sidelong.config.plan import Resources
from sidelong.errors import SidelongError, cause
from sidelong.store.folder import Folder

_SCRATCH = ".scratch"
_UNLIMITED = 10**6


def _node_types() -> list[tuple[dict[str, float], int]]:
    """The resources of each node there is, and of each kind that the autoscaler may add, with how many."""
    from ray._private.state import state

    nodes = [(node["Resources"], 1) for node in ray.nodes() if node["Alive"]]
    groups = config.node_group_configs if (config := state.get_cluster_config()) else []
    possible = [(dict(group.resources), group.max_count) for group in groups if group.max_count]
    return nodes + [(resources, _UNLIMITED if count < 0 else count) for resources, count in possible]


def check_resources(wanted: Resources) -> None:
    nodes = _node_types()
    cpus = sum(node.get("CPU", 0) * count for node, count in nodes)
    if not any(node.get("CPU", 0) >= wanted.cpus and node.get("GPU", 0) >= wanted.gpus for node, _ in nodes):
        most = [max(node.get(kind, 0) for node, _ in nodes) for kind in ("CPU", "GPU")]
        raise SidelongError(
            f"resources: a trial needs {wanted.cpus:g} CPUs and {wanted.gpus:g} GPUs on one node, "
            f"and no node has more than {most[0]:g} CPUs and {most[1]:g} GPUs."
        )
    if wanted.cpus + wanted.env_runners > cpus:
        raise SidelongError(
            f"resources: a trial with its env runners needs {wanted.cpus + wanted.env_runners:g} CPUs, "
            f"and there are {cpus:g}."
        )


def is_one_machine() -> bool:
    """Whether Ray has only the node that this process is on, for now."""
    return sum(node["Alive"] for node in ray.nodes()) == 1


class Unfit(SidelongError):
    """A node would not run what the keys name, or would not keep what it learned."""


class SharedFolder(NamedTuple):
    """A run folder, with a file that the driver has put there for each node to find."""

    location: str
    marker: str

    def check(self) -> None:
        try:
            folder = Folder(self.location)
            if folder.read(self.marker) is None:
                raise Unfit(
                    f"it does not see the run folder {folder}. "
                    "Give --out a path that all nodes share, or an s3:// URI."
                )
            folder.write(f"{self.marker}-{uuid.uuid4().hex}", b"worker")
        except OSError as error:
            raise Unfit(f"it cannot use the run folder: {cause(error)}") from error


@contextlib.contextmanager
def marked(folder: Folder) -> Iterator[SharedFolder]:
    shared = SharedFolder(folder.location, f"{_SCRATCH}/{uuid.uuid4().hex}")
    folder.write(shared.marker, b"driver")
    try:
        yield shared
    finally:
        folder.remove(_SCRATCH)


def check_nodes(check: Callable[[], None]) -> None:
    """Call `check` on every node there is. Each trial must call it too, for nodes that come later."""

    @ray.remote(num_cpus=0, max_retries=0, max_calls=1)
    def visit(pickled: bytes) -> None:
        import sidelong

        if sidelong.__version__ != __version__:  # Then `check` may not even unpickle.
            raise sidelong.SidelongError(f"it has Sidelong {sidelong.__version__}, not {__version__}.")
        pickle.loads(pickled)()

    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    places = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in nodes]
    pickled = ray.cloudpickle.dumps(check)
    visits = [visit.options(scheduling_strategy=place).remote(pickled) for place in places]
    for node, result in zip(nodes, visits, strict=True):
        try:
            ray.get(result, timeout=120)
        except ray.exceptions.RayError as error:
            reason = cause(getattr(error, "cause", error))
            raise SidelongError(f"node {node['NodeManagerAddress']}: {reason}") from None
