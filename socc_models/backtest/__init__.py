"""One mandate after another on real data, each solved on what was known at its start."""

from socc_models.backtest.desk import Desk
from socc_models.backtest.opening import open_desk
from socc_models.backtest.strategies import BEST_CONSTANT, PLAN, Strategies
from socc_models.backtest.walk import Backtest, walk

__all__ = ["BEST_CONSTANT", "PLAN", "Backtest", "Desk", "Strategies", "open_desk", "walk"]
