"""What would make a sweep hang or fail on a cluster, found before it starts."""

import uuid

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from sidelong import __version__
from sidelong.config.plan import Resources
from sidelong.errors import SidelongError, cause
from sidelong.store.folder import Folder


def _node_types() -> list[tuple[dict[str, float], int]]:
    """The resources of each node there is, and of each kind that the autoscaler may add, with how many."""
    from ray._private.state import state

    nodes = [(node["Resources"], 1) for node in ray.nodes() if node["Alive"]]
    groups = config.node_group_configs if (config := state.get_cluster_config()) else []
    return nodes + [
        (dict(g.resources), g.max_count if g.max_count >= 0 else 10**6) for g in groups if g.max_count
    ]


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


def check_nodes(folder: Folder) -> None:
    """Every node must have this version of Sidelong, and see and write the run folder."""
    marker, location = f".scratch/{uuid.uuid4().hex}", folder.location
    folder.write(marker, b"driver")

    @ray.remote(num_cpus=0, max_retries=0)
    def visit() -> str | None:
        import sidelong
        from sidelong.store.folder import Folder

        if sidelong.__version__ != __version__:
            return f"has Sidelong {sidelong.__version__}, not {__version__}"
        if Folder(location).read(marker) is None:
            return "does not see the run folder. Give --out a path that all nodes share, or an s3:// URI"
        Folder(location).write(f"{marker}-{uuid.uuid4().hex}", b"worker")
        return None

    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    visits = [
        visit.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)).remote()
        for node in nodes
    ]
    for node, result in zip(nodes, visits, strict=True):
        try:
            problem = ray.get(result, timeout=120)
        except ray.exceptions.RayError as error:
            problem = f"cannot use the run folder: {cause(getattr(error, 'cause', error))}"
        if problem:
            raise SidelongError(f"{folder}: node {node['NodeManagerAddress']} {problem}.")
