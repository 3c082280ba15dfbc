"""The hook and the row layout, which must be able to write whatever they read."""

import pytest
import torch
from torch import nn

from skanycbm._blackbox.network.hooks import hook, unwrap
from skanycbm._blackbox.network.layout import RowLayout
from skanycbm._blackbox.network.sites import Site

X = torch.arange(24.0).reshape(2, 3, 4)


class Wrapping(nn.Module):
    def forward(self, *, x):
        return {"loss": x.sum(), "states": (x + 1, -x)}


@pytest.mark.parametrize(
    ("name", "expected"), [("", (2 * X + 2, -X)), (":input", (2 * X + 1, -2 * X))]
)
def test_a_replacement_takes_the_place_of_the_first_tensor(name, expected):
    module = Wrapping()
    with hook(Site(name, module), lambda hidden: 2 * hidden.tensor):
        torch.testing.assert_close(module(x=X)["states"], expected)
    torch.testing.assert_close(module(x=X)["states"], (X + 1, -X))


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_a_nested_tensor_is_padded_and_nested_again():
    hidden, rewrap = unwrap("layer", torch.nested.as_nested_tensor([X[0], X[1, :1]]))
    assert hidden.real.tolist() == [[True, True, True], [True, False, False]]
    torch.testing.assert_close(rewrap(-hidden.tensor).unbind(), (-X[0], -X[1, :1]))


@pytest.mark.parametrize(
    ("shape", "axes"), [((2, 12), (0, -1)), ((2, 3, 4), (1, -1)), ((2, 3, 2, 2), (0, 1))]
)
def test_a_layout_restores_what_it_arranges(shape, axes):
    tensor, layout = X.reshape(shape), RowLayout(*axes, None)
    positions = layout.positions(tensor)
    assert (len(positions), positions.shape[2]) == tuple(shape[axis] for axis in axes)
    torch.testing.assert_close(layout.restore(positions, tensor), tensor)
