"""From a start and its budgets to a plan that is known to meet them, or to a refusal.

The network's policy and the best constant control are each calibrated to the budget. The better one becomes
the plan, but only if it also keeps within the budget on test paths.
"""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace
from itertools import compress

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from socc_models.dynamics.estimate import Array, Estimates, as_array
from socc_models.dynamics.rollout import accrue, rollout
from socc_models.dynamics.system import COSTS, REWARD
from socc_models.errors import InfeasibleBudget, ProblemError, TrainingError
from socc_models.networks.constant_controls import ConstantSearch
from socc_models.solution.calibration import MARGIN, NEGLIGIBLE, ROUGHLY, ROUNDING, SURE, Calibration, Family
from socc_models.solution.measurement import HITS, HOPELESS, Meter, Sample
from socc_models.solution.plan import FixedPolicy, Plan, PlanKey, packed
from socc_models.solution.queries import stated
from socc_models.solution.threshold_search import search_thresholds

BELOW_THE_FLOOR = 0.08  # a start that is unusually cheap may need an alpha a little below those trained
SCREENING_PATHS, CONSTANT_PATHS, QUANTILE_PATHS = 512, 4096, 16384
CLOSE = 0.005  # spans within which a constant control is worth a closer look
MOST_TESTS = 4
SECOND_LOOK = 8  # times the paths, before a budget that is too close to call is refused
CONFLICTING = 0.05  # of the greatest weight, from which a limit counts as part of a conflict


def make_plan(meter: Meter, budgets: Array, second_look: bool = True) -> Plan:
    network = calibrate_network(meter, budgets)
    check_enough_scenarios(network)
    candidates = [network]
    with suppress(TrainingError):  # some systems blow up unless the control reacts
        if (constants := constant_family(meter, network)) is not None:
            constant = Calibration(meter, constants, budgets, place=np.array([0.5]), lowest=np.zeros(1))
            candidates.insert(0 if does_better(constant, network) else 1, constant)
    for candidate in candidates:
        if (tested := test(candidate)) is not None:
            return conclude(candidate, network, tested)
    if second_look and any(map(too_close_to_call, candidates)):
        return make_plan(replace(meter, most_paths=SECOND_LOOK * meter.most_paths), budgets, False)
    raise refusal(candidates, network)


def too_close_to_call(found: Calibration) -> bool:
    """Whether more paths might show the budgets to be met. A rare cost has had all that it can get."""
    design, costs = found.design, found.costs
    has_more = not (found.meter.answers.system.dynamics.remembers or np.any(design.events))
    return has_more and bool((costs.bound(-MARGIN) <= found.budgets).all() and costs.stderr.any())


class TooFewScenarios(ProblemError):
    """`enough` holds budgets that the table could show to be met."""

    enough: Array


def check_enough_scenarios(network: Calibration) -> None:
    system, design = network.meter.answers.system, network.design
    if design.unverifiable and system.dynamics.remembers:
        limit = design.unverifiable[0]
        error = TooFewScenarios(
            f"the {design.paths:,} scenarios that are kept for calibration are too few to show that "
            f"{system.limit_names[limit]} is as low as {network.budgets[limit]:g}: that would be fewer than "
            "five events among them. Give more paths, or a larger budget"
        )
        error.enough = network.budgets + HITS / HOPELESS * np.asarray(design.events) / design.paths
        raise error


def refusal(candidates: list[Calibration], network: Calibration) -> InfeasibleBudget:
    """With the nearest budgets that some candidate met, and the limits that stand in the way."""
    system, budgets, spans = network.meter.answers.system, network.budgets, network.spans
    nearest = min(candidates, key=lambda found: max((found.least_budgets - budgets) / spans))
    blamed = (nearest.least_budgets > budgets) | (network.place >= CONFLICTING * network.place.max())
    # Where limits pull against one another, a plan needs some room to be found in.
    least = nearest.least_budgets + (system.limits > 1) * ROUGHLY * spans
    least = np.maximum(least, np.where(blamed, np.nextafter(budgets, np.inf), budgets))
    return InfeasibleBudget(
        stated(system, budgets), stated(system, least), list(compress(system.limit_names, blamed))
    )


def calibrate_network(meter: Meter, budgets: Array) -> Calibration:
    answers, start = meter.answers, meter.start
    system, network = answers.system, answers.networks["control"]
    date, p = start.new_zeros(1), start.new_tensor(budgets[None]).double()
    x = answers.best_start(date, start, p)
    alpha = answers.alpha(date, x, p)
    if system.thresholds and network.threshold_rule is None:
        x, alpha = search_thresholds(meter, x, p)

    def family(place: Array) -> PlanKey:
        # Without a rule, the critic's threshold for this budget serves every alpha near it.
        alpha = start.new_tensor(place)
        full = x if network.threshold_rule is None else network.begin(system, start, alpha[None])
        return PlanKey.of(alpha, full[0, system.visible :])

    lowest = np.maximum(np.array(answers.scales.floor) - BELOW_THE_FLOOR, 0.0)
    return Calibration(meter, family, budgets, as_array(alpha[0]), lowest)


def constant_family(meter: Meter, network: Calibration) -> Family | None:
    """Constant controls that cross the budgets, unless the network is plainly better than all of them."""
    answers, system, budgets = meter.answers, meter.answers.system, network.budgets
    search = ConstantSearch(
        system, answers.scales, meter.start, meter.streams("calibration").fork(0, "constants")
    )
    policy, stored = FixedPolicy(answers, network.key), answers.networks["control"].constants
    x = policy.full_state(meter.start)
    first = policy.control(x.new_zeros(1), x)
    tried = search.obvious(first if stored is None else torch.cat([first, stored]))

    own = search.run(policy.control, x.repeat(SCREENING_PATHS, 1), 1, search.common_paths(SCREENING_PATHS))
    # A constant that earns more within the budgets also has the greater objective J, at any alpha.
    weights = answers.scales.relative(policy.weights).double()
    lead = ((search.hold(tried, SCREENING_PATHS) - own) @ weights).nan_to_num(-math.inf, -math.inf)
    distinct = min(SCREENING_PATHS, search.draws.shocks.paths)
    hope = lead.mean(1) + SURE * lead.std(1).nan_to_num(0) / math.sqrt(distinct)
    wasteful = network.leaves_room.all() or (network.leaves_room & (network.place > network.lowest)).any()
    if network.meets_budgets and not wasteful and hope.max() < -CLOSE:
        return None

    n, guess = min(CONSTANT_PATHS, meter.most_paths), tried[lead.mean(1).argsort(descending=True)]
    allowed = weights.new_tensor(budgets + ROUNDING * np.abs(budgets))
    nodes = search.within_budget(guess, policy.weights, allowed, lambda u: search.hold(u, n).mean(1))

    def family(place: Array) -> PlanKey:
        side = min(int(2 * place[0]), 1)
        u = system.controls.project(nodes[side].lerp(nodes[side + 1], float(2 * place[0] - side)))
        return PlanKey.of(policy.weights, tight_thresholds(meter, u), u)

    return family


def tight_thresholds(meter: Meter, u: Tensor) -> Tensor:
    """The limits' best thresholds for a constant control."""
    system = meter.answers.system
    if not system.thresholds:
        return u[:0]
    x = pad(meter.start, (0, system.thresholds)).repeat(min(QUANTILE_PATHS, meter.most_paths), 1)
    draws, held = meter.streams("calibration").fork(0, "threshold"), u.expand(len(x), -1).clone()
    return system.tightened(accrue(system, rollout(system, lambda *_: held, x, draws))[1])[
        0, system.visible :
    ]


def does_better(constant: Calibration, network: Calibration) -> bool:
    """The network keeps a tie, since its remaining budget is the more exact."""
    if not (constant.meets_budgets and network.meets_budgets):
        return constant.meets_budgets
    span = float(network.meter.answers.scales.span[REWARD])
    noise = math.hypot(constant.reward.stderr, network.reward.stderr)
    return constant.reward.mean - network.reward.mean > 2 * noise + NEGLIGIBLE * span / 5


def test(found: Calibration) -> Sample | None:
    """The policy's figures on test paths, if they and the calibration both put it within the budgets.

    Where the test paths disagree they join the calibration, which moves, and new ones are drawn.
    """
    allowed = found.budgets + ROUNDING * np.abs(found.budgets)
    for attempt in range(MOST_TESTS):
        if not found.meets_budgets:
            break
        sample = found.meter.measure(found.key, found.design, f"plan {attempt}", "test")
        costs, plain, known = sample.costs, Estimates.of(sample.plain[:, COSTS], sample.blocks), found.costs
        # Heavy tails show as a far larger error on one set of paths than on the other.
        steady = (costs.stderr <= 2 * known.stderr) | (costs.bound(SURE) <= allowed)
        passed = (costs.mean <= allowed) & (plain.bound(-SURE - 1) <= allowed) & steady
        if passed.all():
            return sample
        agree = np.abs(costs.mean - known.mean) <= SURE * np.hypot(costs.stderr, known.stderr)
        mean = np.where(agree, (costs.mean + known.mean) / 2, np.maximum(costs.mean, known.mean))
        # Each further failure widens the margin, so that chance alone does not end in a refusal.
        stderr = np.maximum(costs.stderr, known.stderr) * np.where(passed | (not attempt), 1, 1.5)
        found.settle(Estimates(np.maximum(mean, plain.bound(-SURE)), stderr), sample.reward)
    return None


def conclude(found: Calibration, network: Calibration, tested: Sample) -> Plan:
    meter, budgets, key, room = found.meter, found.budgets, found.key, found.leaves_room
    answers, lowest = meter.answers, network.lowest
    unspent, priced = (budgets - found.costs.mean) * room, found.place > found.lowest + 1e-4
    binds = ~room | (priced & (room.all() or found is network))
    # Where a cost is still rising at the last alpha trained, a bolder policy would use what is unspent.
    if not binds.any() and lowest.any():
        rise = network.pilot(lowest).costs.mean - network.pilot(np.array(answers.scales.floor)).costs.mean
        binds = (rise > NEGLIGIBLE * found.spans) & (lowest > 0)
    policy = FixedPolicy(answers, key)
    x = policy.full_state(meter.start)
    foreseen = as_array(answers.cost_to_go(x.new_zeros(1), x, policy.alphas(x))[0])
    return Plan(
        answers,
        meter.streams,
        key._replace(correction=packed(budgets - unspent - foreseen), unspent=packed(unspent)),
        start=meter.start,
        budgets=budgets,
        binds=binds.tolist(),
        reward=tested.reward,
        costs=tested.costs,
    )
