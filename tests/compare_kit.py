"""Tables of results for the tests of `compare`."""

import numpy as np
import pandas as pd


def long(**scores):
    """A long table from (items,) arrays, or with a seed column from (seeds, items) arrays."""
    frames = []
    for model, values in scores.items():
        seeds, items = np.indices(np.atleast_2d(values).shape).reshape(2, -1)
        frame = pd.DataFrame({"model": model, "seed": seeds, "item": items, "correct": np.ravel(values) * 1})
        frames.append(frame if np.ndim(values) == 2 else frame.drop(columns="seed"))
    return pd.concat(frames, ignore_index=True)


def suite(**benchmarks):
    return pd.concat([frame.assign(benchmark=name) for name, frame in benchmarks.items()], ignore_index=True)


def discordant(gained, lost, items):
    """The baseline's and the model's answers: the model gains the first items, and loses the next."""
    old, new = np.ones((2, items), dtype=int)
    old[:gained], new[gained : gained + lost] = 0, 0
    return old, new


def pair(gained, lost, items):
    old, new = discordant(gained, lost, items)
    return long(old=old, new=new)
