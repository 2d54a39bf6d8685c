"""Changes to a traced graph that make its compiled code faster."""

import math
import operator

import torch
from torch import Tensor, fx

aten = torch.ops.aten
_LARGE = 2_000_000
"""Multiplications in a product, below which calling oneDNN costs what it saves."""


def pin_views(graph: fx.GraphModule) -> None:
    """Make reshapes of a changing batch plain changes of stride.

    Inductor otherwise indexes through them with an integer division for each element, which made
    the convolutional update four times slower.
    """
    for node in list(graph.graph.nodes):
        if node.target not in (aten.view.default, aten._unsafe_view.default):
            continue
        source, result = node.args[0].meta["val"], node.meta["val"]
        ragged = any(isinstance(size, torch.SymInt) for size in result.shape[:1])
        if ragged and source.is_contiguous() and all(isinstance(n, int) for n in result.shape[1:]):
            with graph.graph.inserting_before(node):
                total = graph.graph.call_function(aten.sym_numel.default, (node.args[0],))
                rows = graph.graph.call_function(operator.floordiv, (total, math.prod(result.shape[1:])))
            strides = [math.prod(result.shape[axis + 1 :]) for axis in range(result.ndim)]
            node.target = aten.as_strided.default
            node.args = (node.args[0], [rows, *result.shape[1:]], strides)
    graph.recompile()


# An operator of our own, because Inductor takes oneDNN's only with constant weights.
@torch.library.custom_op("sidelong::product", mutates_args=())
def _product(left: Tensor, right: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(left, right.T, None, "none", [], "")


_product.register_fake(lambda left, right: left @ right)


def mkl_is_narrow() -> bool:
    """MKL, which multiplies torch's matrices, leaves an AMD processor's AVX-512 unused."""
    cpu = torch.cpu.get_capabilities()
    return cpu["cpu_name"].startswith("AMD") and cpu.get("avx512_f", False)


def widen_products(graph: fx.GraphModule) -> None:
    """Give large products to oneDNN where that doubles their speed. It generates code for each
    shape, so this is for graphs whose sizes are fixed."""
    if not mkl_is_narrow():
        return
    for node in list(graph.graph.nodes):
        if node.target not in (aten.mm.default, aten.addmm.default) or node.kwargs:
            continue
        *bias, left, right = node.args
        result = node.meta["val"]
        if result.dtype == torch.float32 and result.numel() * left.meta["val"].shape[1] >= _LARGE:
            with graph.graph.inserting_before(node):
                call = graph.graph.call_function
                product = call(torch.ops.sidelong.product.default, (left, right))
                product = call(aten.add.Tensor, (product, *bias)) if bias else product
            node.replace_all_uses_with(product, propagate_meta=True)
            graph.graph.erase_node(node)
    graph.recompile()
