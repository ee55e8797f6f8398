"""Oracles on disk, as plain arrays and JSON."""

from __future__ import annotations

import hashlib
import json
import os
from pathlib import Path

import numpy as np
import torch

from benchmarks.random_problems.case import Case
from benchmarks.random_problems.oracle import Oracle, Reference, find_oracle

# No oracle depends on these files, so editing them keeps the cache.
UNKEYED = {"__init__.py", "__main__.py", "judging.py", "report.py"}


def _digest() -> str:
    sources = sorted(path for path in Path(__file__).parent.glob("*.py") if path.name not in UNKEYED)
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]


DIGEST = _digest()  # taken at import, so that it describes the code that is running


def cached_oracle(case: Case, seed: int, index: int) -> Oracle:
    folder = Path(os.environ.get("SOCC_ORACLE_CACHE") or "~/.cache/socc/oracles").expanduser()
    path = folder / f"{DIGEST}-{seed}-{index}.npz"
    if not path.exists():
        save(find_oracle(case, seed, index), path)
    return load(path)


def save(oracle: Oracle, path: Path) -> None:
    references = [{k: v for k, v in vars(one).items() if k != "rewards"} for one in oracle.references]
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_suffix(f".{os.getpid()}.npz")  # another shard must never read half a file
    np.savez(
        unfinished,
        facts=json.dumps(vars(oracle) | {"references": references}),
        rewards=np.stack([one.rewards.numpy() for one in oracle.references]),
    )
    unfinished.replace(path)


def load(path: Path) -> Oracle:
    with np.load(path, allow_pickle=False) as stored:
        facts, rewards = json.loads(str(stored["facts"])), torch.from_numpy(stored["rewards"])
    references = [
        Reference(**one, rewards=row) for one, row in zip(facts["references"], rewards, strict=True)
    ]
    return Oracle(**facts | {"references": references})
