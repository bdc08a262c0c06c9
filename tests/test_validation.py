"""Errors that carry option names, and the comparison of a run's settings."""

import pickle

from rvs_fast.validation import OptionError, find_config_differences


def test_option_error_formats_only_marked_options_as_flags():
    error = OptionError("No mask: pass `mask=train`, `mask=`, `resume=True` or `width`.")
    flags = {"mask": "--mask", "resume=True": "--resume"}
    # `run_on_rank_zero` pickles errors to send them to the other ranks.
    for each in error, pickle.loads(pickle.dumps(error)):
        assert str(each) == "No mask: pass mask=train, mask=, resume=True or width."
        assert each.options == ("mask", "mask", "resume", "width")
        expected = "No mask: pass --mask train, --mask, --resume or width."
        assert each.format_message(flags) == expected


def test_config_differences_skip_keys_that_were_not_saved():
    saved, requested = dict(seed=0, steps=5), dict(seed=1, steps=5, held_out=0.1)
    assert list(find_config_differences(saved, requested)) == ["seed=0, not 1"]
