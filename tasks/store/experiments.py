"""Which MLflow experiment new solves go to, and which ones hold earlier solves."""

from __future__ import annotations

import getpass
import itertools
import os
from functools import partial
from typing import TYPE_CHECKING

from socc.tasks import records as tag
from socc.tasks.errors import BadInput, Denied
from socc.tasks.store.connection import pages

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Experiment

DEFAULT = "socc"
NAME, ID = "MLFLOW_EXPERIMENT_NAME", "MLFLOW_EXPERIMENT_ID"


def is_databricks(uri: str) -> bool:
    return uri.partition(":")[0] == "databricks"


def require_path(uri: str) -> None:
    name = os.environ.get(NAME, "")
    if is_databricks(uri) and not (name.startswith("/") or (not name and os.environ.get(ID))):
        raise BadInput(
            f"{NAME} is {repr(name) if name else 'not set'}, and Databricks expects a path in its "
            f"workspace; set {NAME}=/Users/YOUR_LOGIN/socc"
        )


def asked_for() -> bool:
    return bool(os.environ.get(NAME) or os.environ.get(ID))


def is_asked_for(experiment_id: str, name: str) -> bool:
    """Whether the environment names this experiment, or none."""
    if wanted := os.environ.get(NAME):
        return name == wanted
    return (os.environ.get(ID) or experiment_id) == experiment_id


def in_use(client: MlflowClient) -> dict[str, str]:
    """The name, by ID, of each experiment that socc has written in and this user may read."""
    from mlflow.entities import ViewType

    found = pages(partial(client.search_experiments, ViewType.ALL))
    return {each.experiment_id: each.name for each in found if each.tags.keys() & {tag.FORMAT, tag.USED}}


def choose(client: MlflowClient, artifact_location: str | None) -> str:
    """The experiment that the environment names; else `socc`; else, where that is another's, `socc-USER`."""
    if asked_for():
        return _named(client, artifact_location)
    try:
        return _first_living(client, DEFAULT, artifact_location)
    except Denied:
        login = os.environ.get("MLFLOW_TRACKING_USERNAME") or getpass.getuser()
        return _first_living(client, f"{DEFAULT}-{login}", artifact_location)


def _named(client: MlflowClient, artifact_location: str | None) -> str:
    from mlflow.exceptions import MlflowException

    name, number = os.environ.get(NAME), os.environ.get(ID, "")
    given = f"{NAME} is {name!r}" if name else f"{ID} is {number!r}"
    try:
        found = _get_or_create(client, name, artifact_location) if name else client.get_experiment(number)
        if number not in ("", found.experiment_id):
            raise BadInput(f"{given}, whose ID is {found.experiment_id}, but {ID} is {number!r}; unset one")
        if found.lifecycle_stage != "active":
            raise BadInput(f"{given}, and that experiment was deleted; restore it in MLflow, or name another")
        return _claim(client, found)
    except Denied as error:
        raise Denied(
            f"{given}, and the tracking server does not let you write in that experiment; ask its owner for "
            "the permission EDIT, or name another"
        ) from error
    except MlflowException as error:
        if error.error_code not in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
            raise
        raise BadInput(f"{given}, which MLflow refuses ({error.message}); correct or unset it") from error


def _first_living(client: MlflowClient, stem: str, artifact_location: str | None) -> str:
    """A deleted experiment blocks its name."""
    names = itertools.chain([stem], (f"{stem}-{n}" for n in itertools.count(2)))
    found = (_get_or_create(client, name, artifact_location) for name in names)
    return _claim(client, next(each for each in found if each.lifecycle_stage == "active"))


def _get_or_create(client: MlflowClient, name: str, artifact_location: str | None) -> Experiment:
    from mlflow.exceptions import MlflowException

    if found := client.get_experiment_by_name(name):
        return found
    tags = {tag.FORMAT: str(tag.FORMAT_VERSION), "mlflow.experimentKind": "custom_model_development"}
    try:
        return client.get_experiment(client.create_experiment(name, artifact_location, tags))
    except MlflowException:
        if found := client.get_experiment_by_name(name):  # a race, lost
            return found
        raise


def _claim(client: MlflowClient, experiment: Experiment) -> str:
    """Set every time, since only a write shows whether this user may write there."""
    from mlflow.exceptions import MlflowException

    mark = partial(client.set_experiment_tag, experiment.experiment_id, tag.USED, "true")
    try:
        mark()
    except MlflowException:  # of two first writes at once, one fails to insert; its second is an update
        mark()
    return str(experiment.experiment_id)
