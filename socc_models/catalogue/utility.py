"""Power utility that stays finite at any wealth."""

from torch import Tensor

from socc_models.problem.limits import Terminal, first_state

TANGENT_BELOW = 0.1


def utility_words(risk_aversion: float, money: str) -> str:
    return f"utility of {money}" if risk_aversion else money


def power_utility(risk_aversion: float, unit: float) -> Terminal:
    """unit (1 + ((x / unit)^(1 - gamma) - 1) / (1 - gamma)) of the first state x, so it reads as money.

    An Euler step or a withdrawal can take wealth below 0. Under a tenth of `unit` the curve therefore
    follows its tangent, which keeps it rising, concave and smooth.
    """
    if risk_aversion == 0:
        return first_state
    power, slope = 1 - risk_aversion, TANGENT_BELOW**-risk_aversion

    def utility(x: Tensor) -> Tensor:
        wealth = x[:, 0] / unit
        kept = wealth.clamp(min=TANGENT_BELOW)
        curve = (power * kept.log()).expm1() / power if power else kept.log()
        return (1 + curve).sub((TANGENT_BELOW - wealth).relu(), alpha=slope) * unit

    return utility
