import os

import pytest
import torch
from hypothesis import settings

# Rounding depends on the number of threads, and training magnifies it.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)

settings.register_profile("repeatable", derandomize=True, database=None, deadline=None, max_examples=50)
settings.load_profile("repeatable")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A folder's tests share solves and servers, so one worker takes them all."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group(item.path.parent.name))
