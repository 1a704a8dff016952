import pytest

from headtohead.study.cautions import arm_warnings, confident_scale, version_warnings
from tests.builders import prepared


@pytest.fixture(scope="module")
def learned():
    return prepared("search.lr={low:0.001,high:10}").plan.study.arms[2]


def warnings(arm, lr=0.1, scale=16.0, accuracy=(0.5, 0.9, 0.9, 0.9, 0.902)):
    record = {"diverged_at": None, "scale": scale, "curves": {"val_accuracy": accuracy}}
    return list(arm_warnings(arm, {"lr": lr}, [record], classes=10))


def test_a_sound_arm_has_no_warning(learned):
    assert warnings(learned) == warnings(learned, lr=0.003) == warnings(learned, lr=3) == []


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"lr": 0.002}, "low edge"),
        ({"lr": 5}, "high edge"),
        ({"scale": 127.0}, "at its bound"),
        ({"scale": 6.0}, "too small for 10 classes"),
        ({"accuracy": (0.5, 0.6, 0.7, 0.8, 0.9)}, "rose 10.0 points"),
    ],
)
def test_each_warning(learned, change, words):
    (warning,) = warnings(learned, **change)
    assert words in warning


def test_the_scale_that_confidence_needs():
    assert [round(confident_scale(classes), 1) for classes in (10, 100)] == [6.1, 9.1]


def test_a_run_from_another_version_is_flagged():
    (warning,) = version_warnings([{"versions": {"headtohead": "0.0.1"}}])
    assert "0.0.1" in warning
