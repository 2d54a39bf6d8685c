"""An agent, routing included, as one ONNX graph."""

import contextlib
import io
import logging
import warnings

import onnx
import torch
from torch import Tensor, nn

from sidelong.agent.agent import Agent
from sidelong.agent.routing import Router
from sidelong.errors import SidelongError, cause
from sidelong.export.gating import gate_experts
from sidelong.models.inputs import blank

UNKNOWN_TASK = -1


class _Graph(nn.Module):
    def __init__(self, agent: Agent, mark_unknown: bool) -> None:
        super().__init__()
        self.router, self.mark_unknown = Router(agent), mark_unknown

    def forward(self, inputs: Tensor, state: Tensor | None = None) -> tuple[Tensor, ...]:
        router = self.router
        routed = router.classify(router.agent.encode(inputs)) if state is None else router.act(inputs, state)
        task = router.task_of(routed.expert)
        if self.mark_unknown:
            task = torch.where(routed.known, task, UNKNOWN_TASK)
        return (routed.logits, task) if routed.state is None else (routed.logits, task, routed.state)


def to_onnx(agent: Agent, mark_unknown: bool = False) -> onnx.ModelProto:
    graph, example = _Graph(agent, mark_unknown).eval(), [blank(agent.shape.inputs, 3)]
    inputs, outputs = ["image"], ["logits", "task"]
    if agent.shape.acts:
        example.append(torch.zeros(3, graph.router.state_size))
        inputs, outputs = ["obs", "state"], [*outputs, "next_state"]
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    batch = torch.export.Dim("batch")
    try:
        with (
            torch.no_grad(),
            warnings.catch_warnings(action="ignore"),
            contextlib.redirect_stderr(io.StringIO()),
        ):
            graph(*example)  # What the router prepares on first use then enters the graph as constants.
            program = torch.export.export(graph, tuple(example), dynamic_shapes=[{0: batch}] * len(example))
            converted = torch.onnx.export(program, input_names=inputs, output_names=outputs, verbose=False)
    except Exception as error:  # A user's network may use anything.
        raise SidelongError(f"the agent cannot be written as ONNX: {cause(error)[:500]}") from error
    assert converted
    model = converted.model_proto
    _drop_provenance(model)
    if len(agent.pool) > 1:
        gate_experts(model.graph)
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    return model


def _drop_provenance(model: onnx.ModelProto) -> None:
    """The exporter notes the source file and line of every node."""
    graph = model.graph
    del graph.value_info[:]
    nodes = [*graph.node, *(node for function in model.functions for node in function.node)]
    for part in (model, graph, *nodes, *graph.input, *graph.output, *graph.initializer):
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
