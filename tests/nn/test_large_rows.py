"""Large inputs skip the steps that guard against extreme values, but only where there are none."""

import numpy as np
import pytest

import microtorch as torch
import microtorch.nn.functional as F


def with_one_row(values):
    rows = torch.randn(200, 64)
    rows[7] = torch.tensor(values)
    return rows


@pytest.mark.parametrize("row", [0.0, 30.0, 200.0, -30.0, -200.0, [-np.inf] * 63 + [1], [1000.0] + [0] * 63])
def test_softmax(row):
    rows = with_one_row(row) + torch.randn(64)
    torch.testing.assert_close(rows.softmax(1), torch.stack([one.softmax(0) for one in rows]), rtol=1e-5, atol=1e-30)


@pytest.mark.parametrize("row", [0.0, 0.1, 12345.678, (1e4 + np.arange(64) / 8).tolist()])
def test_layer_norm(row):
    rows = with_one_row(row)
    torch.testing.assert_close(F.layer_norm(rows, [64]), F.layer_norm(rows.double(), [64]).float())
