"""Damage a file at random: it is refused, or else gives a model that can be used.

For a long run: FASTML_FUZZ_ROUNDS=5000 NUMBA_BOUNDSCHECK=1 pytest tests/saving/test_fuzzing.py
"""

import copy
import os
import warnings
from contextlib import suppress

import numpy as np
import pytest

import fastml
from fastml.saving import ModelFileError
from fastml.saving.scalars import FORMS
from tests.saving.editing import Parts
from tests.saving.specimens import RECIPES, questions, specimen

ROUNDS = int(os.environ.get("FASTML_FUZZ_ROUNDS", 40))
SCALARS = [None, True, False, -1, 0, 1, 2, 3, 5, 2**31, 2**62, 10**30, -0.5, 0.0, 1e308, "", "a", "cv", "sgd"]
TAGS = [*FORMS, "$array", "$tuple", "$dict", "$objects", "$strings"]
DTYPES = ["?", "i1", "u2", "i4", "i8", "f4", "f8", ">f8", "U2", "S1", "M8[s]"]


def pick(rng, items):
    return items[rng.integers(len(items))]


def places(value):
    """Each container in a document, with each of its keys."""
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else []:
        yield value, key
        yield from places(value[key])


def random_value(rng, depth=2):
    if not depth or rng.random() < 0.6:
        return pick(rng, SCALARS)
    items = [random_value(rng, depth - 1) for _ in range(rng.integers(4))]
    return pick(rng, [items, {pick(rng, TAGS): items}, {"a": items}, {"$float": [pick(rng, ["nan", "inf"])]}])


def damage_field(parts, rng):
    everywhere = list(places(parts.document))
    (holder, key), (other_holder, other_key) = pick(rng, everywhere), pick(rng, everywhere)
    match rng.integers(5):
        case 0:
            del holder[key]
        case 1:
            holder[key], other_holder[other_key] = copy.deepcopy((other_holder[other_key], holder[key]))
        case 2 if isinstance(holder[key], int):
            holder[key] = (
                not holder[key] if isinstance(holder[key], bool) else holder[key] + pick(rng, [-1, 1])
            )
        case _:
            holder[key] = random_value(rng)


def damage_cell(parts, rng):
    array = pick(rng, list(parts.arrays.values()))
    if not array.size:
        return
    cell, other = rng.integers(array.size, size=2)
    values = [array.flat[other]]
    if array.dtype.kind == "i":
        values += [array.flat[cell] - 1, array.flat[cell] + 1, -1, 0, array.size, np.iinfo(array.dtype).max]
    elif array.dtype.kind in "fb":
        values += [0, -1, np.nan, np.inf, -np.inf, 1e38, 1e-300]
    array.flat[cell] = pick(rng, values)


def damage_shape(parts, rng):
    name = pick(rng, list(parts.arrays))
    array = np.atleast_1d(parts.arrays[name])
    with suppress(ValueError, RuntimeError), np.errstate(all="ignore"):  # not every cast exists
        parts.arrays[name] = pick(
            rng,
            [
                *(array[1:], array[:0], array[..., 1:], array[..., :0], array[::-1], array[None], array.T),
                *(np.concatenate([array, array[-1:]]), array.ravel(), np.asfortranarray(array)),
                array.astype(pick(rng, DTYPES)),
            ],
        )


def damage_bytes(path, rng):
    data = bytearray(path.read_bytes())
    headers = [position for position in range(len(data)) if data.startswith(b"PK", position)]
    at = pick(rng, headers) + rng.integers(46) if rng.random() < 0.8 else rng.integers(len(data))
    data[at : at + pick(rng, [0, 1, 1, 1, 4])] = pick(
        rng, [b"", b"\0", b"\1", b"\xff", b"\xff" * 4, rng.bytes(1)]
    )
    path.write_bytes(data)


def use(model, X, y):
    """A wrong but consistent model may refuse a question. It may not fail in any other way."""
    repr(model)
    if getattr(model, "n_neighbors", 0) is None:  # allowed, and then each call must give its own
        model.n_neighbors = 5
    for ask in questions(model, X, y).values():
        with suppress(ValueError):
            ask()


@pytest.mark.parametrize("name", RECIPES)
def test_damaged_files(name, tmp_path):
    rng, whole = np.random.default_rng(list(name.encode())), Parts(specimen(name), tmp_path / "model")
    n_loaded = 0
    for _ in range(ROUNDS):
        parts = copy.deepcopy(whole)
        damages = [
            pick(rng, [damage_field, damage_cell, damage_cell, damage_shape]) for _ in range(rng.integers(3))
        ]
        for damage in damages:
            damage(parts, rng)
        path = parts.write()
        if not damages:
            damage_bytes(path, rng)
        try:
            model = fastml.load(path)
        except ModelFileError:
            continue
        n_loaded += 1
        if getattr(model, "warm_start", False):  # a refit does whatever its settings ask
            model.max_iter, model.class_weight = min(model.max_iter, 4), None
        with warnings.catch_warnings(action="ignore"):  # huge weights overflow
            use(model, *RECIPES[name][1:])
    assert 0 < n_loaded < ROUNDS
