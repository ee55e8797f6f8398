"""Draws the README's picture: the frontier of the built-in fund, as its report shows it.

python -m benchmarks.frontier_picture
"""

from pathlib import Path

from socc.tasks.report.decision_figures import frontier_figure
from socc_models import solve
from socc_models.catalogue import fund
from socc_models.evaluation import evaluate
from socc_models.settings import stage_settings


def main() -> None:
    figure = frontier_figure(evaluate(solve(fund()), stage_settings()["evaluation"]))
    figure.set_size_inches(7.5, 3.8)
    figure.axes[0].set_ylabel("expected final wealth")
    figure.savefig(Path(__file__).parents[1] / "docs/frontier.png", dpi=130)


if __name__ == "__main__":
    main()
