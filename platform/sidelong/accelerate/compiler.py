"""Turns a function of tensors into native code, once for a machine.

The function is traced into a graph, the graph is compiled ahead of time by AOTInductor, and the
result is kept under a hash of the graph. Tensors that the function closes over (weights, a penalty's
anchors, a learning rate) become inputs of the graph, so a new value or a new trial needs no new code.
"""

import contextlib
import hashlib
import os
import platform
import shutil
import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from torch import Tensor, fx
from torch.fx.experimental.proxy_tensor import make_fx

from sidelong.accelerate.rewrites import pin_views, widen_products
from sidelong.locations import cache_folder
from sidelong.models.tracing import recording

Function = Callable[..., Sequence[Tensor]]

_INDUCTOR = {"assert_indirect_indexing": False, "cpp.enable_floating_point_contract_flag": "fast"}

_failures: ContextVar[list[str]] = ContextVar("failures")


def has_compiler() -> bool:
    return shutil.which(os.environ.get("CXX", "g++")) is not None


def compiled(function: Function, example: Sequence[Tensor], ragged: int = 0) -> Function:
    """`function` as native code, or `function` itself where it cannot be compiled.

    Args:
        function: Maps tensors to a tuple of tensors, and may update tensors in place.
        example: Arguments of the right types and shapes.
        ragged: How many leading arguments share a first dimension that changes between calls.
    """
    if example[0].device.type != "cpu":
        return function
    try:
        if not has_compiler():
            raise RuntimeError("there is no C++ compiler")
        with torch.random.fork_rng(devices=[]), warnings.catch_warnings(action="ignore"):
            return _compile(function, example, ragged)
    except Exception as error:  # A user's network may do anything; it then runs as it was written.
        _failures.get([]).append(str(error).partition("\n")[0][:200] or type(error).__name__)
        return function


@contextlib.contextmanager
def noting_failures() -> Iterator[list[str]]:
    """Collects the cause whenever a function cannot be compiled, so that the user can be told."""
    causes: list[str] = []
    token = _failures.set(causes)
    try:
        yield causes
    finally:
        _failures.reset(token)


def _compile(function: Function, example: Sequence[Tensor], ragged: int) -> Function:
    # Hashing the graph at a fixed size is several times quicker than tracing it with a symbolic one.
    example = [*(_resized(tensor, 1009) for tensor in example[:ragged]), *example[ragged:]]
    graph, captured = _trace(function, example, symbolic=False)
    if not ragged:
        widen_products(graph)
    signature = [(t.dtype, t.shape, t.stride()) for t in (*example, *captured)]
    machine = (torch.__version__, platform.machine(), _cpu_features(), torch.get_num_threads())
    digest = hashlib.sha256(repr((graph.code, signature, ragged, machine, _INDUCTOR)).encode()).hexdigest()
    path = cache_folder() / "compiled" / f"{digest[:32]}.pt2"
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        try:
            run = _load(path).boxed_run
        except (OSError, RuntimeError, zipfile.BadZipFile):  # Not built yet, or damaged.
            if ragged:
                graph, _ = _trace(function, example, symbolic=True, ragged=ragged)
            _build(graph, [*example, *captured], ragged, path)
            run = _load(path).boxed_run
    return lambda *arguments: run([*arguments, *captured])


def _resized(tensor: Tensor, rows: int) -> Tensor:
    return tensor[torch.arange(rows) % len(tensor)]


@cache
def _cpu_features() -> str:
    return repr(sorted(torch.cpu.get_capabilities().items()))


def _trace(
    function: Function, example: Sequence[Tensor], symbolic: bool, ragged: int = 0
) -> tuple[fx.GraphModule, list[Tensor]]:
    """The function's graph, and the tensors it closes over, which the graph takes as last inputs."""
    from torch._subclasses import FakeTensorMode
    from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv, StatelessSymbolicContext

    inputs = [tensor.clone() for tensor in example]  # Tracing runs in-place updates for real.
    if symbolic:
        mode = FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True, static_shapes=True)
        for index, tensor in enumerate(inputs):
            sizes = [DimDynamic.STATIC] * tensor.ndim
            if index < ragged:
                sizes[0] = DimDynamic.DUCK
            context: Any = StatelessSymbolicContext(dynamic_sizes=sizes)
            inputs[index] = mode.from_tensor(tensor, static_shapes=False, symbolic_context=context)
    with recording():
        graph = make_fx(
            lambda *tensors: function(*tensors),  # make_fx miscounts a bound method's arguments.
            tracing_mode="symbolic" if symbolic else "real",
            _allow_non_fake_inputs=True,
        )(*inputs)

    captured: list[Tensor] = []
    lifted: dict[int, fx.Node] = {}
    last = graph.graph.find_nodes(op="placeholder")[-1]
    for node in graph.graph.find_nodes(op="get_attr"):
        tensor = getattr(graph, node.target)
        if id(tensor) not in lifted:
            with graph.graph.inserting_after(last):
                last = lifted[id(tensor)] = graph.graph.placeholder(f"captured_{len(captured)}")
            last.meta["val"] = tensor  # The rewrites read each node's shape from here.
            captured.append(tensor.detach())
        node.replace_all_uses_with(lifted[id(tensor)])
        graph.graph.erase_node(node)
    graph.graph.set_codegen(fx.graph.CodeGen())
    return fx.GraphModule(torch.nn.Module(), graph.graph), captured


def _build(graph: fx.GraphModule, inputs: list[Tensor], ragged: int, path: Path) -> None:
    from torch._inductor import aoti_compile_and_package
    from torch._inductor.utils import fresh_cache

    pin_views(graph)
    rows = torch.export.Dim("rows", min=1, max=1 << 20)
    shapes = [{0: rows} if index < ragged else None for index in range(len(inputs))]
    with torch.no_grad():
        program = torch.export.export(
            graph, tuple(tensor.clone() for tensor in inputs), dynamic_shapes=shapes
        )
        partial = path.with_suffix(".partial.pt2")
        options = _INDUCTOR | {"cpp.threads": torch.get_num_threads()}
        try:
            aoti_compile_and_package(program, package_path=str(partial), inductor_configs=dict(options))
        except Exception:  # Inductor keeps files of its own, and trusts them even if they are damaged.
            with fresh_cache():
                aoti_compile_and_package(program, package_path=str(partial), inductor_configs=options)
    partial.replace(path)


@cache
def _load(path: Path) -> Any:
    with zipfile.ZipFile(path) as package:
        if package.testzip():  # Damaged native code would crash the process, or compute nonsense.
            raise zipfile.BadZipFile(path)
    # The public loader imports all of Inductor and probes the compiler, which takes seconds.
    return torch._C._aoti.AOTIModelPackageLoader(str(path), "model", True, 1, -1)
