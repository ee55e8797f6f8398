"""The MLflow store. Runs are always named by ID, never by MLflow's active run."""

from socc.tasks.store.runs import SAMPLES, SOLVES, Store, home_folder

__all__ = ["SAMPLES", "SOLVES", "Store", "home_folder"]
