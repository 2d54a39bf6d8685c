"""Imports run one way, as docs/architecture.md says."""

import ast
import graphlib

from support import ROOT

PACKAGE = ROOT / "platform/sidelong"
LAYERS = [
    {"errors", "formats", "locations", "shapes", "catalog", "settings"},
    {"compute", "networks", "bayes", "identifiers"},
    {"agent", "curriculum"},
    {"methods"},
    {"rl", "supervised"},
    {"experiment", "cluster", "results"},
    {"export", "cli", "__main__"},
]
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
    return next(index for index, names in enumerate(LAYERS) if name.split(".")[1] in names)


def test_there_is_no_import_cycle():
    assert set(graphlib.TopologicalSorter(GRAPH).static_order()) >= MODULES.keys()


def test_no_module_imports_from_a_higher_layer_and_the_mathematics_knows_neither_ray_nor_mlflow():
    assert [(a, b) for a in GRAPH for b in GRAPH[a] & MODULES.keys() if layer(b) > layer(a)] == []
    assert [
        (a, b) for a in GRAPH for b in GRAPH[a] if layer(a) < 4 and b.split(".")[0] in ("ray", "mlflow")
    ] == []
