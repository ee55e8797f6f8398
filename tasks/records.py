"""What socc keeps in an MLflow run. docs/formats.md describes each tag."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

FORMAT_VERSION = 2

FORMAT = "socc.format"
KIND = "socc.kind"
OWNER = "socc.owner"
FILES = "socc.files"
FINGERPRINT = "socc.fingerprint"
FORCED = "socc.forced"
VERDICT = "socc.verdict"
WARNINGS = "socc.warnings"
ERROR = "socc.error"
FOLLOWS = "socc.follows"
ROW = "socc.row"
STAGE = "socc.stage."
USED = "socc.used"
PARENT = "mlflow.parentRunId"
FLOW_RUN = "prefect.flow_run"


@dataclass(frozen=True)
class Record:
    """One run, as it stood when it was read."""

    run_id: str
    name: str
    experiment: str
    status: str
    deleted: bool
    started: int
    """Milliseconds since 1970."""
    tags: dict[str, str]
    metrics: dict[str, float]

    def __str__(self) -> str:
        return f"run {self.run_id[:8]} ({self.name})"

    @property
    def began(self) -> str:
        """In local time, for people."""
        return f"{datetime.fromtimestamp(self.started / 1000):%Y-%m-%d %H:%M}"

    @property
    def kind(self) -> str:
        """Empty for a run that socc did not make."""
        return self.tags.get(KIND, "")

    @property
    def parent(self) -> str:
        return self.tags.get(PARENT, "")

    @property
    def files(self) -> dict[str, str]:
        """The SHA-256 of each file that socc reads back."""
        return dict(json.loads(self.tags.get(FILES, "{}")))

    @property
    def stages(self) -> dict[str, str]:
        """The run of each stage that a solve has finished or reused."""
        return {key.removeprefix(STAGE): run for key, run in self.tags.items() if key.startswith(STAGE)}


@dataclass(frozen=True)
class Query:
    """Which runs to read. What is left out matches every run."""

    tags: Mapping[str, str] = field(default_factory=dict)
    status: str | None = None
    experiment: str | None = None
    prefix: str = ""
    """Of the run's ID."""
    deleted: bool = True
    """Whether deleted runs match too."""
    limit: int | None = None
    metrics: bool = True
    """Whether they are wanted. They take half the time of a large search."""
