"""Why a fund's plan may take more risk after a loss, where a reader expects less."""

from __future__ import annotations

from collections.abc import Sequence

from socc_models.catalogue.fund import Fund
from socc_models.catalogue.phrases import share
from socc_models.problem.limits import CVaR, ExpectedShortfall, MeanSquaredMiss, ShortfallProbability
from socc_models.problem.statement import Problem

BOLDER = 0.1  # of wealth: a smaller difference in weights needs no word

LINEAR = "deep in its tail a unit regained offsets a unit lost, so it does little to hold risk back there"
REASONS: dict[type, str] = {
    CVaR: LINEAR,
    ExpectedShortfall: LINEAR,
    ShortfallProbability: "it counts a large miss as it does a small one, so only a recovery helps",
    MeanSquaredMiss: "the further wealth is below the target, the more return it takes to get there",
}


def with_wealth(fund: Fund, state: Sequence[float], wealth: float) -> list[float]:
    """The state with this wealth, held in the same proportions."""
    accounts = fund.ledger().accounts
    return [*(money * wealth / state[0] for money in state[:accounts]), *state[accounts:]]


def bolder_after_loss(
    fund: Fund, problem: Problem, control: Sequence[float], usual: Sequence[float]
) -> str | None:
    """None unless `control` is more invested or concentrated than the `usual` one, at the starting wealth."""
    now, before = ([abs(weight) for weight in u[: len(fund.asset_names)]] for u in (control, usual))
    if sum(now) > sum(before) + BOLDER:
        change = f"{share(sum(now))} of wealth in assets, against {share(sum(before))}"
    elif max(now) > max(before) + BOLDER:
        change = f"{share(max(now))} of wealth in one asset, against {share(max(before))}"
    else:
        return None
    limits = problem.stated_limits.values()
    reasons = (f" As for the {limit}, {REASONS[type(limit)]}." for limit in limits if type(limit) in REASONS)
    return (
        f"The plan takes more risk after this fall: {change} if wealth were still at its start. "
        f"A limit binds over all paths together, and is no stop-loss.{''.join(reasons)} "
        "To curb this, lower max_weight or add a limit on max_drawdown."
    )
