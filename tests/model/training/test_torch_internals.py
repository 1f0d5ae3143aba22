"""The private parts of torch that the trainers use. These tests must pass before torch's upper bound is raised."""

import time
from types import SimpleNamespace

import pytest
import torch

from abduce.model.completion.link_prediction.row_adagrad import RowAdagrad
from abduce.model.training import clock as clock_module
from abduce.model.training.clock import clock, register_torch_compile_callbacks


def test_clock_is_paused_during_torch_compile(monkeypatch):
    current_time = [start_time := time.monotonic()]
    monkeypatch.setattr(clock_module, "time", SimpleNamespace(monotonic=lambda: current_time[0]))

    def compile_slowly(graph_module, _example_inputs):
        current_time[0] += 0.001
        return graph_module

    register_torch_compile_callbacks.cache_clear()  # `torch.compiler.reset` in another test removes the callbacks
    register_torch_compile_callbacks()
    initial_reading = clock()
    assert torch.compile(lambda tensor: tensor + 1, backend=compile_slowly)(torch.zeros(1)) == 1
    assert current_time[0] > start_time and clock() == pytest.approx(initial_reading, abs=1e-6, rel=0)


@pytest.mark.parametrize("should_skip", [True, False])
def test_fused_adamw_skips_its_step_if_found_inf_is_set(should_skip):
    parameter = torch.nn.Parameter(torch.ones(2))
    optimizer = torch.optim.AdamW([parameter], fused=True)
    parameter.grad, optimizer.found_inf = torch.ones(2), torch.tensor(float(should_skip))
    optimizer.step()
    assert torch.equal(parameter, torch.ones(2)) == should_skip
    assert optimizer.state[parameter]["step"] == (0 if should_skip else 1)


def test_row_adagrad_accumulates_each_occurrence_of_a_row_separately():
    embedding = torch.nn.Embedding.from_pretrained(torch.zeros(3, 2), freeze=False, sparse=True)
    (embedding(torch.tensor([1, 1, 2])) * torch.tensor([[3.0], [4.0], [2.0]])).sum().backward()
    optimizer = RowAdagrad(embedding.weight)
    optimizer.param_groups[0]["lr"] = 1.0
    optimizer.step()
    assert embedding.weight[:, 0].tolist() == pytest.approx([0, -(3 + 4) / 5, -1])  # coalesced, row 1 would be -1
