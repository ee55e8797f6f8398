"""From a start and a budget to a plan that is known to meet it, or to a refusal.

The network's policy and the best constant control are each calibrated to the budget. The better one becomes
the plan, but only if it also keeps within the budget on test paths.
"""

from __future__ import annotations

import math
from contextlib import suppress

import torch
from torch import Tensor

from socc_models.dynamics.estimate import Estimate
from socc_models.dynamics.rollout import accrue, rollout
from socc_models.dynamics.system import COST, REWARD
from socc_models.errors import InfeasibleBudget, TrainingError
from socc_models.networks.constant_controls import ConstantSearch
from socc_models.solution.calibration import NEGLIGIBLE, ROUNDING, SURE, Calibration, Family
from socc_models.solution.measurement import Meter, Sample
from socc_models.solution.plan import FixedPolicy, Plan, PlanKey

BELOW_THE_FLOOR = 0.08  # a start that is unusually cheap may need an alpha a little below those trained
SCREENING_PATHS, CONSTANT_PATHS, QUANTILE_PATHS = 512, 4096, 16384
CLOSE = 0.005  # spans within which a constant control is worth a closer look
MOST_TESTS = 4


def make_plan(meter: Meter, budget: float) -> Plan:
    network = calibrate_network(meter, budget)
    candidates = [network]
    with suppress(TrainingError):  # some systems blow up unless the control reacts
        if (constants := constant_family(meter, network)) is not None:
            constant = Calibration(meter, constants, budget, place=0.5, lowest=0.0)
            candidates.insert(0 if does_better(constant, network) else 1, constant)
    for candidate in candidates:
        if (tested := test(candidate)) is not None:
            return conclude(candidate, network, tested)
    raise InfeasibleBudget(
        budget, max(min(found.least_budget for found in candidates), math.nextafter(budget, math.inf))
    )


def calibrate_network(meter: Meter, budget: float) -> Calibration:
    answers, start = meter.answers, meter.start
    network, date, p = answers.networks["control"], start.new_zeros(1), start.new_tensor([budget]).double()
    x = answers.best_start(date, start, p)

    def family(alpha: float) -> PlanKey:
        # Without a rule, the critic's threshold for this budget serves every alpha near it.
        full = x if network.threshold_rule is None else network.begin(answers.system, start, date + alpha)
        return PlanKey(alpha, *full[0, answers.system.visible :].tolist())

    lowest = max(answers.scales.floor - BELOW_THE_FLOOR, 0.0)
    return Calibration(meter, family, budget, float(answers.alpha(date, x, p)), lowest)


def constant_family(meter: Meter, network: Calibration) -> Family | None:
    """Constant controls that cross the budget, unless the network is plainly better than all of them."""
    answers, system, budget = meter.answers, meter.answers.system, network.budget
    search = ConstantSearch(
        system, answers.scales, meter.start, meter.streams("calibration").fork(0, "constants")
    )
    policy, stored = FixedPolicy(answers, network.key), answers.networks["control"].constants
    x = policy.full_state(meter.start)
    first = policy.control(x.new_zeros(1), x)
    tried = search.obvious(first if stored is None else torch.cat([first, stored]))

    own = search.run(policy.control, x.repeat(SCREENING_PATHS, 1), 1, search.common_paths(SCREENING_PATHS))
    # A constant that earns more within the budget also has the greater objective J, at any alpha.
    weights = answers.scales.relative(x.new_tensor(network.place)).double()
    lead = ((search.hold(tried, SCREENING_PATHS) - own) @ weights).nan_to_num(-math.inf, -math.inf)
    hope = lead.mean(1) + SURE * lead.std(1).nan_to_num(0) / math.sqrt(SCREENING_PATHS)
    if network.meets_budget and not network.leaves_room and hope.max() < -CLOSE:
        return None

    n, guess = min(CONSTANT_PATHS, meter.most_paths), tried[lead.mean(1).argsort(descending=True)]
    nodes = search.within_budget(
        guess, network.place, budget + ROUNDING * abs(budget), lambda u: search.hold(u, n).mean(1)
    )

    def family(place: float) -> PlanKey:
        side = min(int(2 * place), 1)
        u = system.controls.project(nodes[side].lerp(nodes[side + 1], 2 * place - side))
        return PlanKey(network.place, tight_threshold(meter, u), constant=tuple(u.tolist()))

    return family


def tight_threshold(meter: Meter, u: Tensor) -> float | None:
    """The constraint's best threshold for a constant control, if it has one."""
    system = meter.answers.system
    if not system.thresholds:
        return None
    x = torch.nn.functional.pad(meter.start, (0, 1)).repeat(min(QUANTILE_PATHS, meter.most_paths), 1)
    draws, held = meter.streams("calibration").fork(0, "threshold"), u.expand(len(x), -1).clone()
    return float(system.tightened(accrue(system, rollout(system, lambda *_: held, x, draws))[1])[0, -1])


def does_better(constant: Calibration, network: Calibration) -> bool:
    """The network keeps a tie, since its remaining budget is the more exact."""
    if not (constant.meets_budget and network.meets_budget):
        return constant.meets_budget
    span = float(network.meter.answers.scales.span[REWARD])
    noise = math.hypot(constant.reward.stderr, network.reward.stderr)
    return constant.reward.mean - network.reward.mean > 2 * noise + NEGLIGIBLE * span / 5


def test(found: Calibration) -> Sample | None:
    """The policy's figures on test paths, if they and the calibration both put it within the budget.

    Where the test paths disagree they join the calibration, which moves, and new ones are drawn.
    """
    for attempt in range(MOST_TESTS):
        if not found.meets_budget:
            break
        sample = found.meter.measure(found.key, found.design, f"plan {attempt}", "test")
        cost, plain = sample.cost, Estimate.of(sample.plain[:, COST])
        allowed, noise = (
            found.budget + ROUNDING * abs(found.budget),
            math.hypot(cost.stderr, found.cost.stderr),
        )
        # Heavy tails show as a far larger error on one set of paths than on the other.
        steady = cost.stderr <= 2 * found.cost.stderr or cost.bound(SURE) <= allowed
        if cost.mean <= allowed and plain.bound(-SURE - 1) <= allowed and steady:
            return sample
        agree = abs(cost.mean - found.cost.mean) <= SURE * noise
        mean = (cost.mean + found.cost.mean) / 2 if agree else max(cost.mean, found.cost.mean)
        # Each further failure widens the margin, so that chance alone does not end in a refusal.
        stderr = max(cost.stderr, found.cost.stderr) * (1.5 if attempt else 1)
        found.settle(Estimate(max(mean, plain.bound(-SURE)), stderr), sample.reward)
    return None


def conclude(found: Calibration, network: Calibration, tested: Sample) -> Plan:
    meter, budget, key = found.meter, found.budget, found.key
    answers, lowest = meter.answers, network.lowest
    unspent = budget - found.cost.mean if found.leaves_room else 0.0
    binding = not found.leaves_room or found.place > found.lowest
    # Where the cost is still rising at the last alpha trained, a bolder policy would use what is unspent.
    if not binding and lowest > 0:
        rise = network.pilot(lowest).cost.mean - network.pilot(answers.scales.floor).cost.mean
        binding = rise > NEGLIGIBLE * found.span
    x = FixedPolicy(answers, key).full_state(meter.start)
    foreseen = float(answers.cost_to_go(x.new_zeros(1), x, x.new_full((1,), key.alpha)))
    key = key._replace(correction=budget - unspent - foreseen, unspent=unspent)
    return Plan(
        answers,
        meter.streams,
        key,
        start=meter.start,
        budget=budget,
        binding=binding,
        reward=tested.reward,
        cost=tested.cost,
    )
