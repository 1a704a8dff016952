import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headtohead import InputError
from headtohead.spec.parse import parse, plain, updated
from headtohead.spec.study import Range, StudySpec
from tests.builders import prepared


def test_a_study_survives_json():
    study = prepared("arms=linear,arcface,tau_norm").plan.study
    assert parse(StudySpec, json.loads(json.dumps(plain(study)))) == study


def test_a_change_is_validated():
    assert updated(Range(1, 2), {"high": 3}) == Range(1.0, 3.0)
    for bad in (0.5, True, "3", float("inf")):
        with pytest.raises(InputError):
            updated(Range(1, 2), {"high": bad})


@given(st.floats(1e-9, 1e3), st.floats(1.1, 1e6), st.floats(0, 1), st.booleans())
def test_a_range_gives_values_between_its_ends(low, ratio, position, log):
    span = Range(low, low * ratio, log)
    assert span.at(0) <= span.at(position) <= span.at(1)
    assert (span.at(0), span.at(1)) == pytest.approx((low, low * ratio), rel=1e-3)
