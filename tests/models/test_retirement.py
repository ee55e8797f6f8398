"""The retirement model against its own formulas."""

import pytest
import torch

from socc_models.catalogue import retirement


def test_each_asset_grows_at_its_drift_with_the_variance_of_its_jumps():
    growth = retirement().noise.draw(400_000, torch.Generator().manual_seed(0))
    assert growth.mean(0).log().tolist() == pytest.approx([0.0877, 0.0239], abs=0.002)
    stock = 0.1459**2 + 0.3191 * (0.2333 * 2 / 4.3608**2 + 0.7667 * 2 / 5.504**2)
    assert float(growth[:, 0].log().var()) == pytest.approx(stock, rel=0.02)


@pytest.mark.parametrize(
    ("t", "wealth", "withdrawn", "after"),
    [(0, 1000, 60, 940 * 1.1), (0, 40, 40, 0), (5, -100, 35, -135 * 1.02), (30, 500, 60, 440)],
)
def test_a_year_withdraws_what_is_allowed_and_debt_holds_no_stock(t, wealth, withdrawn, after):
    problem = retirement()
    point = torch.tensor([float(t)]), torch.tensor([[float(wealth)]]), torch.ones(1, 2)
    assert float(problem.running_reward(*point)) * 31 == pytest.approx(withdrawn)
    assert float(problem.transition(*point, torch.tensor([[1.1, 1.02]]))) == pytest.approx(after)
