"""The MLflow store. Runs are always named by ID, never by MLflow's active run."""

from socc.tasks.store.runs import ADVICE, BATCHES, FOLLOW, SAMPLES, SOLVES, Store, home_folder

__all__ = ["ADVICE", "BATCHES", "FOLLOW", "SAMPLES", "SOLVES", "Store", "home_folder"]
