import pytest
import torch

from ai.network.mdan_unet import MdanUnet


@pytest.mark.parametrize(("width", "parameters"), [(16, 3_765_484), (32, 15_025_020)])
def test_with_the_papers_nine_classes_it_has_the_papers_size(width, parameters):
    assert sum(p.numel() for p in MdanUnet(width, classes=9).parameters()) == parameters


def test_side_outputs_halve_in_size_and_reach_every_parameter():
    network = MdanUnet(4)
    outputs = network(torch.rand(2, 1, 32, 48), scales=4)
    assert [tuple(each.shape[1:]) for each in outputs] == [
        (13, 32, 48), (13, 16, 24), (13, 8, 12), (13, 4, 6),
    ]  # fmt: skip
    sum(each.sum() for each in outputs).backward()
    assert all(p.grad is not None for p in network.parameters())
