"""For tests that call the trainer's parts directly."""

import torch

from socc_models.dynamics.system import System
from socc_models.settings import TrainingSettings, stage_settings
from socc_models.training.first_guess import Extremes, first_guess
from socc_models.training.job import Job


def job_for(problem, capture=None):
    """Step 1's job, with small networks and batches."""
    system = System(problem, torch.device("cpu"))
    draws = system.draws(system.samples(0).training).seeded(0, "test")
    settings = stage_settings(overrides={"iterations": 110, "batch": 64, "width": 8})["boundary_control"]
    return Job(system, draws, TrainingSettings(**settings), capture=capture)


def first_scales(job):
    """From random controls round the most neutral one, before any trial."""
    return first_guess(job, Extremes(job.system.controls.home.repeat(job.system.columns, 1), safe=True))[0]
