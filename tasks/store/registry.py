"""Which runs the model registry rests on."""

import os
import re

from socc.tasks.store.connection import pages
from socc.tasks.store.experiments import is_databricks
from socc.tasks.store.runs import Store

RUN_ID = re.compile(r"\b[0-9a-f]{32}\b")


def registered(store: Store) -> dict[str, str]:
    """The name of a model version for each run that has one. A version only points at its run's files."""
    if is_databricks(os.environ.get("MLFLOW_REGISTRY_URI") or store.uri):
        return {}  # its registries copy a model's files, and Unity Catalog cannot list every version
    found = {}
    for version in pages(store.client.search_model_versions):
        places = [version.run_id or "", version.source or ""]
        if places[1].startswith("models:"):  # a copy, which outlives the version that it was made from
            places.append(store.client.get_model_version_download_uri(version.name, version.version))
        for run_id in RUN_ID.findall(" ".join(places)):
            found[run_id] = f"version {version.version} of the registered model {version.name!r}"
    return found
