"""The planner and the agent loop, on a task whose state is a prefix of a word."""

import pytest

from rvs_fast import rafa


class SpellingTask(rafa.Task):
    name, rules = "spelling", "Spell the word."

    def __init__(self, word, rejected_prefixes=()):
        self.word, self.rejected_prefixes, self.is_closed = word, rejected_prefixes, False

    def reset(self):
        self.prefix = ""
        return rafa.State("")

    def step(self, action):
        rejected = self.prefix + action in self.rejected_prefixes
        self.prefix += "" if rejected else action
        return rafa.Outcome(rafa.State(self.prefix, won=self.prefix == self.word), "", rejected)

    def close(self):
        self.is_closed = True


class LookupModel:
    concurrency = 1

    def __init__(self, values, predictions=None):
        self.values, self.predictions = values, predictions or {}
        self.memories = []

    def propose_actions(self, context, state):
        self.memories.append(context.memory)
        rejected = [step.action for step in context.memory.steps if step.outcome.rejected]
        return [letter for letter in "ab" if letter not in rejected]

    def predict_state(self, context, state, action):
        return self.predictions.get(state.text + action, rafa.State(state.text + action))

    def estimate_value(self, context, state):
        context.record_call()
        return self.values.get(state.text, 0)

    def generate_reflection(self, context, trial):
        return "tried " + "".join(step.action for step in trial)


def plan_actions(model, **settings):
    context = rafa.Context(SpellingTask("?"), rafa.Settings(**settings))
    return "".join(rafa.plan(model, context, rafa.State("")).actions)


def test_escaping_local_optimum_requires_depth_and_beam_width():
    model = LookupModel({"a": 0.5, "b": 0.1, "ab": 0.5, "bb": 1})
    assert plan_actions(model, depth=1, beam=2) == "a"
    assert plan_actions(model, depth=2, beam=1) == "ab"
    assert plan_actions(model, depth=2, beam=2) == "bb"
    assert plan_actions(model, depth=2, beam=2, proposals=1) == "aa"


def test_equal_final_values_are_ranked_by_earlier_values():
    assert plan_actions(LookupModel({"aa": 1, "b": 1, "ba": 1})) == "ba"


def test_predicted_win_outranks_any_value():
    assert plan_actions(LookupModel({"a": 99}, {"b": rafa.State("b", won=True)})) == "b"


def test_failed_prediction_has_zero_value_but_remains_selectable():
    assert plan_actions(LookupModel({"a": 1, "b": 0.1}, {"a": None}), depth=1) == "b"
    assert plan_actions(LookupModel({}, {"a": None, "b": None})) == "a"


def test_leaf_path_is_ranked_against_discounted_longer_paths():
    class LeafModel(LookupModel):
        def propose_actions(self, context, state):
            return [] if state.text == "a" else ["a", "b"]

    assert plan_actions(LeafModel({"a": 0.8, "ba": 1}), discount=0.9) == "ba"
    assert plan_actions(LeafModel({"a": 0.8, "ba": 1}), discount=0.5) == "a"


@pytest.mark.parametrize(
    ("rejected_prefixes", "predictions", "word", "expected_step_counts"),
    [
        ((), {}, "aaa", [0, 0, 0]),
        ((), {"aa": rafa.State("elsewhere")}, "aaa", [0, 0, 2]),
        (("aa",), {}, "abb", [0, 0, 2, 2]),
    ],
    ids=["as predicted", "mispredicted", "rejected"],
)
def test_memory_is_refreshed_only_after_misprediction_or_rejection(
    rejected_prefixes, predictions, word, expected_step_counts
):
    model = LookupModel({}, predictions)
    assert rafa.solve(SpellingTask(word, rejected_prefixes), model, depth=1).solved
    assert [len(memory.steps) for memory in model.memories] == expected_step_counts


def test_reflection_follows_each_unsuccessful_trial_except_the_last():
    model = LookupModel({})
    result = rafa.solve(SpellingTask("b"), model, depth=1, steps=2, trials=3)
    assert (result.outcome, result.trials, len(result.interactions)) == ("unsolved", 3, 6)
    assert result.reflections == ["tried aa", "tried aa"]
    assert [len(memory.reflections) for memory in model.memories] == [0, 0, 1, 1, 2, 2]


def test_reaching_max_calls_keeps_interactions_and_closes_task():
    task = SpellingTask("b")
    result = rafa.solve(task, LookupModel({}), depth=1, max_calls=5)
    assert (result.outcome, result.calls, len(result.interactions)) == ("out of calls", 5, 2)
    assert task.is_closed


@pytest.mark.parametrize(
    "override", [{"beam": 0}, {"steps": 2.5}, {"discount": float("nan")}, {"width": 2}]
)
def test_invalid_setting_error_names_the_setting(override):
    with pytest.raises(ValueError, match=next(iter(override))):
        rafa.solve(SpellingTask("a"), LookupModel({}), **override)


@pytest.mark.parametrize(
    ("reply", "expected_value"),
    [("10%, no, 62.5 %", 0.625), ("250%", None), ("-5%", None), ("nan", None)],
)
def test_default_read_value_uses_last_percentage(reply, expected_value):
    assert SpellingTask("a").read_value(reply) == expected_value
