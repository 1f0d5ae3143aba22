"""Overriding and listing settings by their `--set` names."""

import pytest

from abduce.errors import UserError
from abduce.model.generator.training.settings import build_preset
from abduce.model.training.settings import apply_overrides, format_settings


def test_every_listed_setting_can_be_overridden():
    paper_settings = build_preset("paper", "decoder-only", 1000)
    assignments = [line.split()[0] for line in format_settings(paper_settings)]
    assert apply_overrides(build_preset("cpu", "encoder-decoder", 5), assignments) == paper_settings


def test_alias_is_the_set_name_and_the_stored_key():
    settings = apply_overrides(build_preset("cpu", None, 5), ["sft.imagined=0.25"])
    assert settings.sft.synthetic_fraction == settings.model_dump()["sft"]["imagined"] == 0.25


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("sft.rate=1", "no setting 'sft.rate'"),
        ("sft.batch_size=1", "no setting 'sft.batch_size'"),  # the attribute behind `sft.batch`
        ("ppo=1", "no setting"),
        ("seed.a=1", "no setting"),
        ("a.b.c=1", "no setting"),
        ("sft.batch=0", "sft.batch=0: "),
        ("sft.minutes=nan", "sft.minutes=nan: "),
        ("sft.batch", "sft.batch=: "),
        ("network.heads=3", "network: .*3 heads"),
    ],
)
def test_error_names_the_invalid_setting(assignment, message):
    with pytest.raises(UserError, match=message):
        apply_overrides(build_preset("cpu", "encoder-decoder", 5), [assignment])
