"""Judge socc on realistic problems drawn at random, against oracles that owe nothing to the solver.

    python -m benchmarks.random_problems --seed 1 [--count 40] [--only 3,7] [--shard 0/2] [--out FILE.jsonl]
    python -m benchmarks.random_problems --seed 1 --oracles-only    # fill the cache ahead of time
    python -m benchmarks.random_problems --summary FILE...          # join the results of several shards

Draws. Problem i of seed S depends on (S, i) alone, and `draw(S, i)` returns it. Every 40 draws cover each
built-in model and five sets of equations written here, in units of money from 1e-3 to 1e9. Three of the 40
have between 121 and 250 steps. Problems 40 to 79 (`--first 40`) are mandates: the same families under
normal noise, crashes, a table of history or scenarios, with linear rules on a box of several controls. Half
of them have a second limit, on effort, whose budget is what the oracle's policy spends.

Oracle. The candidates are constant controls, a family's own policies (timetables by linear programming,
closed forms, dynamic programming on a grid), small networks trained through whole paths, and blends of two
of these. The cost span and the reward span run from the least-cost candidate to the richest one within
`max_budget`. Each is at least a tenth of its figure's standard deviation from path to path.

Budgets. One candidate is chosen at 2 % of the cost span above the least cost ("tight"), and one at 25 to 65 %
("inner"). Each is then simulated on fresh paths, in float64 with hard figures, and socc is given

    budget = cost + 3 standard errors + 1e-4 |cost|,

or the tight target if that is more. So the budget can surely be met. The oracle is only a lower bound on the
best reward, and a negative shortfall means that socc beat it.

Verdict. socc's plan is simulated on the same antithetic paths as the oracle's policy.

    false met        cost - 3 standard errors > budget + 1e-4 |budget|
    false refusal    any error, from the solve or from the plan
    short            shortfall = (the oracle's reward - the plan's) / reward span > 1 % at either budget

A run passes with no false met, no false refusal, and at least 95 % of the problems within 1 %.

Oracles are cached in the folder that SOCC_ORACLE_CACHE names, by default ~/.cache/socc/oracles.
"""

from benchmarks.random_problems.draws import draw

__all__ = ["draw"]
