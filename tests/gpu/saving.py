"""How a job's process hands its results to the tests."""

import os

_saved = {}


def save(**values):
    """Adds to `saved.pt`, which stays whole if the process is killed."""
    import torch

    _saved.update(values)
    torch.save(_saved, "saving.pt")
    os.replace("saving.pt", "saved.pt")
