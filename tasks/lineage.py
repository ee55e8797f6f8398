"""A run's inputs, which MLflow shows in its Dataset column."""

from collections.abc import Iterable, Mapping

from socc.tasks.files import to_json
from socc.tasks.records import Record
from socc.tasks.store import SAMPLES, Store

DIGEST = 16  # characters of a SHA-256; MLflow takes at most 36


def log_data(store: Store, run_id: str, files: Mapping[str, str]) -> None:
    """The data files that the problem was built from, each with its SHA-256."""
    _log(store, run_id, [(path.rpartition("/")[2], found, path, "problem") for path, found in files.items()])


def log_samples(store: Store, run_id: str, samples: Record, uses: Iterable[str]) -> None:
    names = {use: f"{SAMPLES}{use}.parquet" for use in uses}
    places = {use: f"data/{SAMPLES}{store.path(samples, name).name}" for use, name in names.items()}
    _log(store, run_id, [(use, samples.files[name], places[use], use) for use, name in names.items()])


def _log(store: Store, run_id: str, inputs: list[tuple[str, str, str, str]]) -> None:
    """Each input is a name, a digest, a place, and what it was used for."""
    from mlflow.entities import Dataset, DatasetInput, InputTag
    from mlflow.exceptions import MlflowException

    datasets = [
        DatasetInput(
            Dataset(name, found[:DIGEST], "local", to_json({"uri": place})),
            [InputTag("mlflow.data.context", use)],
        )
        for name, found, place, use in inputs
    ]
    if datasets:
        try:
            store.client.log_inputs(run_id, datasets)
        except MlflowException:  # two runs may race to register one dataset; it is there now
            store.client.log_inputs(run_id, datasets)
