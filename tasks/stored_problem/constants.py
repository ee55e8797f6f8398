"""A stored problem's tensors, named for their contents, so that the JSON that names them is a fingerprint."""

import hashlib

from safetensors.torch import save
from torch import Tensor

Constants = dict[str, Tensor]


def keep(constants: Constants, tensor: Tensor) -> str:
    """Add a copy, which later writes cannot reach and which holds nothing of a larger tensor round it."""
    copy = tensor.detach().cpu().resolve_conj().contiguous().clone()
    name = hashlib.sha256(save({"": copy})).hexdigest()[:32]
    constants.setdefault(name, copy)
    return name
