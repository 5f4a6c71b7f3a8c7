"""What a user can let `load` do: `safe_globals`, and the environment's say on `weights_only`."""

import argparse
import collections
import dataclasses
import enum
import io
import pickle
from pathlib import PurePosixPath

import numpy as np
import pytest

import microtorch as mt
from microtorch import serialization
from microtorch.serialization import add_safe_globals, get_safe_globals, safe_globals

FORBID, ALLOW = "TORCH_FORCE_WEIGHTS_ONLY_LOAD", "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"
Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass(slots=True)
class Config:
    rate: float


class Phase(enum.Enum):
    TRAIN = 1


@pytest.fixture(autouse=True)
def _nothing_allowed():
    yield
    serialization.clear_safe_globals()


def saved(obj, saver=mt.save, **options):
    file = io.BytesIO()
    saver(obj, file, **options)
    file.seek(0)
    return file


NUMPY = [np.dtype, np.dtypes.Float64DType]
OBJECTS = [
    (np.float64(0.5), [np._core.multiarray.scalar, *NUMPY]),
    (np.arange(3.0), [np._core.multiarray._reconstruct, np.ndarray, *NUMPY]),
    (argparse.Namespace(rate=0.1), [argparse.Namespace]),
    (Config(0.1), [Config]),
    (Point(1, 2), [Point]),
    (Phase.TRAIN, [Phase]),
    (PurePosixPath("a/b"), [PurePosixPath]),
    (collections.defaultdict(int, a=1), [collections.defaultdict, int]),
    (collections.deque([1, 2], 5), [collections.deque]),
    (range(3), [range]),
]


@pytest.mark.parametrize("is_zip", [True, False])
@pytest.mark.parametrize(("obj", "needed"), OBJECTS, ids=lambda value: type(value).__name__)
def test_an_object_loads_only_with_all_that_it_needs(torch, obj, needed, is_zip):
    def load():
        return mt.load(saved(obj, torch.save, _use_new_zipfile_serialization=is_zip))

    with safe_globals(needed):
        assert repr(load()) == repr(obj)
    for missing in needed:
        with safe_globals(set(needed) - {missing}), pytest.raises(pickle.UnpicklingError, match="safe_globals"):
            load()


def test_another_name():
    with safe_globals([(lambda *parts: parts, f"{PurePosixPath.__module__}.PurePosixPath")]):
        assert mt.load(saved(PurePosixPath("a"))) == ("a",)


def test_a_whole_module():
    model = mt.nn.Sequential(mt.nn.Linear(2, 2))
    with safe_globals([mt.nn.Sequential, mt.nn.Linear]):
        assert mt.equal(mt.load(saved(model))(mt.ones(2)), model(mt.ones(2)))


def test_a_block_takes_back_only_its_own():
    add_safe_globals([Config])
    with pytest.raises(KeyError), safe_globals([Config, Point]):
        assert get_safe_globals() == [Config, Point]
        raise KeyError
    assert get_safe_globals() == [Config]


def test_a_bad_entry_adds_nothing():
    with pytest.raises(TypeError, match=r"numpy\.dtype"):
        add_safe_globals([Config, "numpy.dtype"])
    assert get_safe_globals() == []


@pytest.mark.parametrize("protocol", [2, 4])
def test_listing_what_a_file_needs(protocol):
    obj = [Config(0.1), argparse.Namespace(), mt.ones(1), {1}]
    add_safe_globals([Config])
    assert serialization.get_unsafe_globals_in_checkpoint(saved(obj, pickle_protocol=protocol)) == [
        "argparse.Namespace"
    ]


@pytest.mark.filterwarnings("ignore:.*TORCH_FORCE")
@pytest.mark.parametrize("weights_only", [None, True, False])
@pytest.mark.parametrize("environment", [{FORBID: "1"}, {FORBID: "0"}, {ALLOW: "Yes"}, {FORBID: "true", ALLOW: "y"}])
def test_the_environment_has_pytorchs_say(torch, monkeypatch, environment, weights_only):
    def outcome(library):
        try:
            return library.load(saved(Config(0.1)), weights_only=weights_only)
        except (pickle.UnpicklingError, RuntimeError) as error:
            return type(error)

    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert outcome(mt) == outcome(torch)


def test_trust_from_the_environment_is_announced(monkeypatch):
    monkeypatch.setenv(ALLOW, "1")
    with pytest.warns(UserWarning, match=ALLOW):
        mt.load(saved(1))
