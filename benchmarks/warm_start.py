"""A warm start beside a cold one, after the fund's volatility rises by a tenth. Errors are `accuracy`'s.

python -m benchmarks.warm_start [--effort E] [--seed N]
"""

from __future__ import annotations

import argparse
import time

import numpy as np

from benchmarks.accuracy import COLUMNS, SHARES, errors
from benchmarks.problems import CASES
from benchmarks.tables import heading, line
from socc_models import solve
from socc_models.catalogue import fund


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--effort", default="standard")
    options = vars(parser.parse_args())
    earlier, judge = solve(fund(volatility=[0.2 / 1.1]), **options), CASES["fund"]().judge()
    points = [(start, budget) for start in judge.starts for budget in judge.budgets(start, SHARES)]
    print(heading(["start", *COLUMNS, "processor seconds"]))
    for name, source in (("warm", earlier), ("cold", None)):
        began = time.process_time()
        solution = solve(judge.problem, warm_start=source, **options)
        seconds = time.process_time() - began
        worst = np.max([errors(judge, solution, *point) for point in points], 0)
        print(line([name, *(f"{figure:.4f}" for figure in worst), seconds]), flush=True)


if __name__ == "__main__":
    main()
