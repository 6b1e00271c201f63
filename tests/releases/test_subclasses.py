"""Up to format 2, an object could assign to what are now read-only properties. Its pickle still opens."""

import pickle

import pytest
from numpy.testing import assert_array_equal

import cuseq
from tests.releases.record import LENGTHS, numbers

WEIGHTS = [[(numbers(6, 3), numbers(6, 2), None, None)]]


class Sampler(cuseq.TokenBatchSampler):
    pass


class SamplerWithItsOwn(cuseq.TokenBatchSampler):
    sampler = None


class Tagger(cuseq.GRU):
    device = None

    def __init__(self, weights, **options):
        super().__init__(weights, **options)
        self.device = "anywhere"


@pytest.mark.parametrize("kind", [cuseq.TokenBatchSampler, Sampler, SamplerWithItsOwn])
def test_a_sampler_that_was_stored_with_its_own_sampler_attribute_opens(kind):
    stored = kind([5, 3, 6, 2], 8)
    vars(stored)["sampler"] = "mine"  # what the assignment did
    opened = pickle.loads(pickle.dumps(stored))
    assert (type(opened), list(opened), vars(opened)["sampler"]) == (kind, list(stored), "mine")
    assert opened.sampler == ("mine" if kind is SamplerWithItsOwn else opened)


def test_a_model_that_was_stored_with_an_overridden_property_opens():
    stored = cuseq.GRU(WEIGHTS)
    vars(stored)["weights"] = "mine"
    x = numbers(5, 3)
    assert_array_equal(pickle.loads(pickle.dumps(stored))(x, lengths=LENGTHS)[0], stored(x, lengths=LENGTHS)[0])


def test_a_subclass_that_declares_its_own_attribute_opens_with_it():
    opened = pickle.loads(pickle.dumps(Tagger(WEIGHTS)))
    assert (type(opened), opened.device, opened.hidden_size) == (Tagger, "anywhere", 2)


def test_assigning_a_device_is_refused_since_it_would_move_nothing():
    with pytest.raises(AttributeError):
        cuseq.GRU(WEIGHTS).device = "cuda"
