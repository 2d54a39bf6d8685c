import contextlib

import pytest
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx

from sidelong import catalog
from sidelong.accelerate import compiler, rewrites
from sidelong.runner import stages
from support import DIGITS, EMPTY, TINY_RL, UNLOCK, needs_compiler, train

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch has no oneDNN")


def gradients(x, weight, bias, head):
    leaves = [tensor.detach().requires_grad_() for tensor in (weight, bias, head)]
    outputs = nn.functional.linear(x, *leaves[:2]).tanh() @ leaves[2]
    return torch.autograd.grad(outputs.square().mean(), leaves)


@pytest.fixture
def tensors():
    return torch.randn(128, 200), torch.randn(150, 200) / 14, torch.randn(150), torch.randn(150, 3)


@pytest.mark.parametrize(("narrow", "moved"), [(True, 2), (False, 0)])
def test_only_large_products_leave_mkl_and_only_where_it_is_slow(narrow, moved, tensors, monkeypatch):
    monkeypatch.setattr(rewrites, "mkl_is_narrow", lambda: narrow)
    graph = make_fx(gradients)(*tensors)
    rewrites.widen_products(graph)
    assert graph.code.count("sidelong.product") == moved


@needs_compiler
def test_widened_products_give_the_gradients_of_double_precision(tensors, monkeypatch):
    monkeypatch.setattr(rewrites, "mkl_is_narrow", lambda: True)
    fast = compiler.compiled(gradients, tensors)
    assert fast is not gradients
    exact = gradients(*(tensor.double() for tensor in tensors))
    torch.testing.assert_close(list(fast(*tensors)), [gradient.float() for gradient in exact])


@needs_compiler
@pytest.mark.parametrize(
    ("method", "domain"),
    [
        (name, domain)
        for name in catalog.METHODS
        for domain in catalog.method_class(name).domains
        if catalog.method_class(name).uses_gradients
    ],
)
def test_every_methods_step_survives_tracing_and_rewriting(method, domain, local_ray, monkeypatch):
    """A fault there would only make it run eagerly. Building the native code is too slow to do for all."""

    def rewrite_only(graph, *_):
        rewrites.pin_views(graph)
        raise RuntimeError("rewritten")

    monkeypatch.setenv("SIDELONG_CACHE", "cache")
    monkeypatch.setattr(compiler, "_build", rewrite_only)
    monkeypatch.setattr(rewrites, "mkl_is_narrow", lambda: True)
    document = TINY_RL | {"tasks": [EMPTY, UNLOCK]} if domain == "rl" else DIGITS
    causes = []
    monkeypatch.setattr(stages, "noting_failures", lambda: _adding_to(causes))
    train(document | {"method": method, "steps": 128, "compile": True})
    assert set(causes) == {"rewritten"}


@contextlib.contextmanager
def _adding_to(causes):
    with compiler.noting_failures() as own:
        yield own
    causes += own
