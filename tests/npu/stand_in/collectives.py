"""HCCL's collectives, through files in the folder that a communicator's name gives."""

import itertools
import pickle
import time
from pathlib import Path

import ml_dtypes
import numpy as np

from stand_in.tensors import at, require, wide

# By HcclDataType's numbers.
_DTYPES = {0: "int8", 2: "int32", 3: "float16", 4: "float32", 5: "int64", 7: "uint8", 11: ml_dtypes.bfloat16}
_PATIENCE_S = 60
_steps = itertools.count()


def place_in(communicator):
    """Its rank, and the number of ranks."""
    return tuple(map(int, communicator.rsplit(" ", 2)[1:]))


def from_all(communicator, own):
    """What each rank has given."""
    (rank, ranks), step, deadline = place_in(communicator), next(_steps), time.monotonic() + _PATIENCE_S
    files = [Path(communicator.rsplit(" ", 2)[0], f"{step}-{other}") for other in range(ranks)]
    (unfinished := files[rank].with_suffix(".part")).write_bytes(pickle.dumps(own))
    unfinished.rename(files[rank])
    while not all(file.exists() for file in files):
        require(time.monotonic() < deadline, "a rank did not come")
        time.sleep(0.002)
    return [pickle.loads(file.read_bytes()) for file in files]


def summed(communicator, x):
    return sum(from_all(communicator, wide(x)))


def all_reduce(communicator, dtype, source, target, count):
    at(target, _DTYPES[dtype], [count])[:] = summed(communicator, at(source, _DTYPES[dtype], [count]))


def reduce_scatter(communicator, dtype, source, target, count):
    rank, ranks = place_in(communicator)
    total = summed(communicator, at(source, _DTYPES[dtype], [ranks * count]))
    at(target, _DTYPES[dtype], [count])[:] = total.reshape(ranks, count)[rank]


def all_gather(communicator, dtype, source, target, count):
    whole = np.concatenate(from_all(communicator, at(source, _DTYPES[dtype], [count])))
    at(target, _DTYPES[dtype], whole.shape)[:] = whole


def all_to_all(communicator, dtype, source, target, counts, starts, places):
    width, (rank, _) = np.dtype(_DTYPES[dtype]).itemsize, place_in(communicator)
    sent = [
        at(source + start * width, np.uint8, [count * width])
        for count, start in zip(counts, starts, strict=True)
    ]
    for parts, place in zip(from_all(communicator, sent), places, strict=True):
        at(target + place * width, np.uint8, parts[rank].shape)[:] = parts[rank]
