"""Imports run one way, as docs/architecture.md says."""

import ast
import graphlib

from support import ROOT

PACKAGE = ROOT / "platform/sidelong"
LAYERS = [
    *("errors", "formats", "locations", "seeds", "shapes", "adapters", "privacy", "search_path", "catalog"),
    *("config", "store", "models", "accelerate", "agent", "streams", "methods", "learners", "evaluation"),
    *("results", "report", "tracking", "export", "plan", "cluster", "runner", "cli", "__main__"),
]
"""From the bottom up. Each imports only from itself and from those before it."""
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path
    for path in PACKAGE.rglob("*.py")
    if path.name != "__init__.py"
}


def imports(node):
    """Every module imported at run time, inside functions too."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imports(child)


GRAPH = {name: set(imports(ast.parse(path.read_text()))) for name, path in MODULES.items()}


def layer(name):
    return LAYERS.index(name.split(".")[1])


def test_there_is_no_import_cycle():
    assert set(graphlib.TopologicalSorter(GRAPH).static_order()) >= MODULES.keys()


def test_no_module_imports_from_a_higher_layer_and_the_mathematics_knows_neither_ray_nor_mlflow():
    assert [(a, b) for a in GRAPH for b in GRAPH[a] & MODULES.keys() if layer(b) > layer(a)] == []
    below_results = [name for name in GRAPH if layer(name) <= LAYERS.index("evaluation")]
    # Someone else's RLlib checkpoint can be the frozen base, and only RLlib can run it.
    for_rllib = ("sidelong.learners.rllib.", "sidelong.models.pretrained_policy")
    mathematics = [name for name in below_results if not name.startswith(for_rllib)]
    assert [(a, b) for a in mathematics for b in GRAPH[a] if b.split(".")[0] in ("ray", "mlflow")] == []
