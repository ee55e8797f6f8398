"""The reports of a solve and of a backtest: each is one HTML file that needs no script and no network."""

from socc.tasks.report.page import render_report, solve_report

__all__ = ["render_report", "solve_report"]
