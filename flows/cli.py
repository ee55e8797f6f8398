"""The `socc` command. Each command imports only what it needs, so `--help` and `advise` are quick."""

import sys
from typing import NoReturn

import click

from socc.flows import backtest_command, batch_commands, run_commands, schedule_command, solve_commands
from socc.flows.running import run


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="socc")
def socc() -> None:
    """Stochastic optimal control under an expectation constraint.

    PROBLEM is a built-in model's name, a TOML file, or a Python file that defines `problem` (or
    FILE.py:name). RUN is a solve's ID, or its first characters. Runs and samples are kept in mlruns/ and
    data/, here or in SOCC_HOME.
    """


for _module in (solve_commands, batch_commands, schedule_command, backtest_command, run_commands):
    for _command in vars(_module).values():
        if isinstance(_command, click.Command):
            socc.add_command(_command)


def main() -> NoReturn:
    run(lambda: socc.main(sys.argv[1:] or ["--help"], "socc", standalone_mode=False))
