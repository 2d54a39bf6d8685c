"""Rewrites an agent's ONNX graph so that an expert runs only when some row has chosen it.

A traced graph cannot branch, so `Router.follow` records every expert and then picks each row's.
Here each expert's own nodes move into a binary tree of `If` nodes. What experts share, such as a
frozen base, stays outside and still runs once.
"""

from collections.abc import Iterable
from typing import Any

from onnx import GraphProto, NodeProto, TensorProto, helper


def gate_experts(graph: GraphProto) -> None:
    """The graph's first output must be what `Router.follow` returned, for two or more experts."""
    nodes = list(graph.node)
    makers = {name: index for index, node in enumerate(nodes) for name in node.output}
    pick = nodes[makers[graph.output[0].name]]
    while pick.op_type != "GatherElements":
        pick = nodes[makers[pick.input[0]]]
    stack, chosen = nodes[makers[pick.input[0]]], pick.input[1]

    def needed(names: Iterable[str]) -> set[int]:
        """The nodes that these values come from, other than through the stack of experts."""
        found, waiting = set[int](), list(names)
        while waiting:
            index = makers.get(waiting.pop())
            if index is not None and index not in found and nodes[index] is not stack:
                found.add(index)
                waiting += nodes[index].input
        return found

    own = [needed([name]) for name in stack.input]
    outside, seen = needed(value.name for value in graph.output), set[int]()
    for indices in own:
        outside |= seen & indices
        seen |= indices
    experts = [
        [*(nodes[index] for index in sorted(indices - outside)), _node("Identity", [name], f"expert{number}")]
        for number, (name, indices) in enumerate(zip(stack.input, own, strict=True))
    ]
    gates = [
        _node("ReduceMin", [chosen], "lowest", keepdims=0),
        _node("ReduceMax", [chosen], "highest", keepdims=0),
        *_choose(experts, range(len(experts)), chosen),
    ]
    gates[-1].output[0] = pick.output[0]
    kept = [new for index in sorted(outside) for new in (gates if nodes[index] is pick else [nodes[index]])]
    graph.CopyFrom(helper.make_graph(kept, graph.name, graph.input, graph.output, graph.initializer))


def _node(kind: str, inputs: list[str], output: str, **attributes: Any) -> NodeProto:
    return helper.make_node(kind, inputs, [output], **attributes)


def _branch(nodes: list[NodeProto]) -> GraphProto:
    name = nodes[-1].output[0]
    return helper.make_graph(nodes, name, [], [helper.make_tensor_value_info(name, TensorProto.FLOAT, None)])


def _choose(experts: list[list[NodeProto]], among: range, chosen: str) -> list[NodeProto]:
    """Nodes whose last gives each row's logits, for the rows that chose one of these experts."""
    if len(among) == 1:
        return experts[among.start]
    half = len(among) // 2
    split = f"split{among[half]}"
    nodes = [_node("Constant", [], split, value_int=among[half])]
    sides = (("Less", "lowest", among[:half]), ("GreaterOrEqual", "highest", among[half:]))
    for test, extreme, part in sides:
        name = f"{split}.{extreme}"
        run = _branch(_choose(experts, part, chosen))
        skip = _branch([_node("Cast", [chosen], f"{name}.unused", to=TensorProto.FLOAT)])
        nodes.append(_node(test, [extreme, split], f"{name}.wanted"))
        nodes.append(_node("If", [f"{name}.wanted"], name, then_branch=run, else_branch=skip))
    nodes.append(_node("Less", [chosen, split], f"{split}.below"))
    return [
        *nodes,
        _node("Where", [f"{split}.below", f"{split}.lowest", f"{split}.highest"], f"{split}.logits"),
    ]
