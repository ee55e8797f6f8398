"""What socc keeps in an MLflow run. docs/formats.md describes each tag."""

import json
import socket
from dataclasses import dataclass

import psutil

FORMAT_VERSION = 1

FORMAT = "socc.format"
KIND = "socc.kind"
OWNER = "socc.owner"
FILES = "socc.files"
FINGERPRINT = "socc.fingerprint"
FORCED = "socc.forced"
VERDICT = "socc.verdict"
WARNINGS = "socc.warnings"
ERROR = "socc.error"
STAGE = "socc.stage."
PARENT = "mlflow.parentRunId"
FLOW_RUN = "prefect.flow_run"


@dataclass(frozen=True)
class Record:
    """One run, as it stood when it was read."""

    run_id: str
    name: str
    status: str
    deleted: bool
    started: int
    """Milliseconds since 1970."""
    tags: dict[str, str]
    params: dict[str, str]
    metrics: dict[str, float]

    def __str__(self) -> str:
        return f"run {self.run_id[:8]} ({self.name})"

    @property
    def files(self) -> dict[str, str]:
        """The SHA-256 of each file that socc reads back."""
        return dict(json.loads(self.tags.get(FILES, "{}")))

    @property
    def stages(self) -> dict[str, str]:
        """The run of each stage that a solve has finished or reused."""
        return {key.removeprefix(STAGE): run for key, run in self.tags.items() if key.startswith(STAGE)}

    @property
    def abandoned(self) -> bool:
        """Whether the process that ran it has gone. Only its own machine can tell."""
        host, pid, born = self.tags[OWNER].rsplit(" ", 2)
        if host != socket.gethostname():
            return False
        try:
            process = psutil.Process(int(pid))
            return bool(process.status() == psutil.STATUS_ZOMBIE or abs(_born(process) - float(born)) > 1)
        except psutil.NoSuchProcess:
            return True


def this_process() -> str:
    process = psutil.Process()
    return f"{socket.gethostname()} {process.pid} {_born(process):.0f}"


def _born(process: psutil.Process) -> float:
    """Process IDs are reused. Seconds since boot, unlike the time of day, survive a change of the clock."""
    return float(process.create_time() - psutil.boot_time())
