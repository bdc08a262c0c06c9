import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from rvs_fast import load_dataset
from rvs_fast.data.array_checks import DataWarning

HEADER = "episode,step,obs_0,obs_1,action,reward,done\n"
ROWS = [
    "7,0,0.5,-1.5,0,1.25,0\n",
    "7,1,1.5,-2.5,1,1.5,0\n",
    "7,2,2.5,-3.5,1,1,1\n",
    "3,0,3.5,-4.5,0,2,0\n",
    "3,1,4.5,-5.5,1,-0.5,1\n",
]
CLEAN = HEADER + "".join(ROWS)


@pytest.fixture
def load(tmp_path):
    def load(text, file_encoding="utf-8", **options):
        (tmp_path / "data.csv").write_bytes(text.encode(file_encoding))
        return load_dataset(tmp_path / "data.csv", **options)

    return load


def assert_matches_reference(data):
    assert data.observations.tolist() == [[i + 0.5, -i - 1.5] for i in range(5)]
    assert (data.actions.tolist(), data.num_actions) == ([0, 1, 1, 0, 1], 2)
    assert data.episode_returns.tolist() == [3.75, 1.5]
    assert data.terminated.tolist() == [False, True]


def drop_columns(*indices):
    return "".join(
        ",".join(cell for i, cell in enumerate(line.split(",")) if i not in indices) + "\n"
        for line in CLEAN.splitlines()
    )


CSV_VARIANTS = {
    "clean": CLEAN,
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "spaces": CLEAN.replace(",", " , "),
    "title": "Reward log, episode by episode\nseed,42\n\n" + CLEAN,
    "empty rows": CLEAN.replace("3,0,3.5", "\n,,,,,,\n3,0,3.5") + ",,,,,,\n",
    "empty margin": CLEAN.replace("\n", ",,\n"),
    "other spellings": "Episode ID,timeStep,State 0,State 1,ACTION,Reward,Is Done\n"
    + "".join(ROWS),
    "flags as words": CLEAN.replace(",0\n", ",no\n").replace(",1\n", ",TRUE\n"),
    "a saved index": "," + HEADER + "".join(f"{i},{row}" for i, row in enumerate(ROWS)),
    "interleaved": HEADER + "".join(ROWS[i] for i in (0, 3, 1, 4, 2)),
    "steps reversed": HEADER + "".join(ROWS[i] for i in (2, 1, 0, 4, 3)),
    "only ids": drop_columns(1, 6),
    "only a counter": drop_columns(0, 6),
    "only a flag": drop_columns(0, 1),
    "an action id": CLEAN.replace("action", "action_id"),
}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variants_load_identically(load, variant):
    assert_matches_reference(load(CSV_VARIANTS[variant]))


INVALID_TABLES = {
    "blank": (CLEAN.replace("2.5,-3.5", ",-3.5"), "Row 4, column 'obs_0' is blank"),
    "below a title": ("Log\n\n" + CLEAN.replace("1.25", "inf"), "Row 4, column 'reward'.*finite"),
    "words": (CLEAN.replace("3.5,-4", "#REF!,-4"), "Row 5, column 'obs_0' holds '#REF!'"),
    "thousands": (CLEAN.replace(",", ";").replace("1.25", "1,250"), 'Row 2.*decimal=","'),
    "mixed marks": (CLEAN.replace(",", ";").replace("1.25", "1,25"), "holds '0.5'"),
    "cut off": (CLEAN[:-12], "Row 6, column 'action' is blank"),
    "one long row": (CLEAN.replace("-0.5", "-0,5"), "does not fit the header.*line 6"),
    "all rows long": (HEADER + "".join(f"9,{row}" for row in ROWS), "does not fit the header"),
    "repeated row": (CLEAN + ROWS[1], "Row 7, column 'step'.*has that step already"),
    "repeated header": (CLEAN + CLEAN, "Row 7, column 'step'"),
    "repeated name": (CLEAN.replace("obs_1", "obs_0"), "2 columns are named 'obs_0'"),
    "totals": (
        drop_columns(1, 6) + "Total,12.5,-17.5,3,5.25\n",
        "Row 7, column 'episode'.*summary",
    ),
    "merged ids": (CLEAN.replace("7,1,", ",1,"), "Row 3, column 'episode' is blank"),
    "shuffled": (
        "episode,obs,next_obs,action,reward\n0,3,4,.5,0\n0,2,3,.5,0\n0,1,2,.5,0\n",
        "shuffled",
    ),
    "reused id": (drop_columns(1).replace("\n3,", "\n7,"), "Row 4, column 'done'.*continues"),
    "bad flag": (CLEAN.replace("1,1,1\n", "1,1,2\n"), "Row 4, column 'done'.*0, 1"),
    "one blank step": (CLEAN.replace("1,-0.5,1", ",,1"), "Row 6, column 'action' is blank"),
    "no boundaries": (drop_columns(0, 1, 6), "Nothing marks where episodes end"),
    "no action": (drop_columns(4), "named like an action.*action_columns"),
    "no header": ("".join(ROWS[:1] + ROWS[3:]), "header"),
    "no rows": (HEADER, "no rows"),
    "only blank lines": ("\n\n", "empty"),
    "two rewards": (CLEAN.replace("done", "rew"), "could be the reward: 'reward', 'rew'"),
    "two families": (CLEAN.replace("obs_1", "state_1"), "could be the observation"),
}


@pytest.mark.parametrize("case", INVALID_TABLES)
def test_invalid_table_error_locates_problem(load, case):
    text, message = INVALID_TABLES[case]
    with pytest.raises(ValueError, match=message):
        load(text)


def test_other_encodings(load):
    assert_matches_reference(load("Journée\n" + CLEAN, file_encoding="cp1252"))
    with pytest.raises(ValueError, match='encoding="utf-16"'):
        load(CLEAN, file_encoding="utf-16")
    assert_matches_reference(load(CLEAN, file_encoding="utf-16", encoding="utf-16"))


def test_unrecognized_columns_except_metadata_are_observations(load):
    text = "run,x,next_x,y,return,note,u,r\n1,1,2,5,9,ok,0.5,1\n1,2,3,6,8,,0.1,1\n"
    with pytest.warns(DataWarning, match="Using 'x', 'y' as the observation.*ignoring.*'note'"):
        assert load(text).observations.tolist() == [[1, 5], [2, 6]]
    assert load(text, observation_columns=["Y", "x"]).observations.tolist() == [[5, 1], [6, 2]]


@pytest.mark.parametrize(
    "extra", ["speed", "obs_index_finger", "price_index", "daily_return", "seed"]
)
def test_ignored_column_is_reported(load, extra):
    text = CLEAN.replace("step", extra)
    with pytest.warns(DataWarning, match=f"Ignored '{extra}'"):
        assert_matches_reference(load(text))
    assert_matches_reference(load(text, ignore_columns=extra))


@pytest.mark.parametrize("reward_name", ["payoff", "daily_return"])
@pytest.mark.parametrize("observation_names", ["obs_0,obs_1", "x,y"])
def test_unknown_column_without_a_reward_column_is_rejected(load, reward_name, observation_names):
    text = CLEAN.replace("reward", reward_name).replace("obs_0,obs_1", observation_names)
    with pytest.raises(ValueError, match=f"'{reward_name}' is unknown.*reward_column=NAME"):
        load(text)
    columns = observation_names.split(",")
    assert_matches_reference(load(text, reward_column=reward_name, observation_columns=columns))
    data = load(text, reward_column="", observation_columns=columns)
    assert (data.rewards, data.columns["ignored"]) == (None, [reward_name])


@pytest.mark.parametrize("preceding_rows", [0, 200])
def test_nul_character_is_located(load, preceding_rows):
    rows = "".join(f"9,{step},0.5,0.5,0,0,0\n" for step in range(preceding_rows))
    with pytest.raises(
        ValueError, match=f"Row {preceding_rows + 3}, column 'obs_1' contains a NUL"
    ):
        load(HEADER + rows + "".join(ROWS).replace("-2.5", "-2\0.5"))
    with pytest.raises(ValueError, match=r"Row 7, column 'episode' contains a NUL"):
        load(CLEAN + "\0" * 4096)


def test_column_options_assign_roles(load):
    text = "lot;n;p1;p2;valve;yield;end\n" + "".join(ROWS).replace(",", ";")
    options = {"episode_column": "lot", "step_column": "n", "observation_columns": "p*"}
    options |= {"action_columns": "valve", "reward_column": "yield", "done_column": "end"}
    assert_matches_reference(load(text, **options))
    with pytest.raises(ValueError, match=r"no column 'cost'.*'yield'"):
        load(text, **options | {"reward_column": "cost"})


def test_column_has_one_role(load):
    data = load(CLEAN, observation_columns="obs_*", ignore_columns="obs_1")
    assert data.columns["observation"] == ["obs_0"]
    with pytest.raises(ValueError, match="no column 'obs_0' left"):
        load(CLEAN, observation_columns="obs_0", action_columns="obs_0")
    with pytest.raises(ValueError, match="The episode is one column"):
        load(CLEAN, episode_column="obs_*")


def test_missing_rows_and_rewards_are_reported(load):
    with pytest.warns(DataWarning, match="skips ahead at row 3"):
        load(CLEAN.replace(ROWS[1], ""))
    with pytest.warns(DataWarning, match="episode at row 7 starts at a later"):
        load(CLEAN + "9,1,0,0,0,0,1\n")
    with pytest.warns(DataWarning, match="named like a reward"):
        assert load(drop_columns(5)).returns is None


def test_episode_id_reused_in_later_block_raises(load):
    header, _, rows = drop_columns(1, 6).partition("\n")
    with pytest.raises(ValueError, match=r"Row 7, column 'episode'.*step_column"):
        load(f"{header}\n{rows}{rows}")
    assert load(f"{header}\n" + "0,0,0,0,0\n1,0,0,1,0\n" * 4).episode_lengths.tolist() == [4, 4]


def test_column_t_sorts_rows_only_if_it_is_a_timestamp(load):
    text = "episode,T,obs,action,reward\n0,{},1,0.5,0\n0,{},2,0.5,0\n0,{},3,0.5,0\n"
    newest_first = text.format("2024-03-03", "2024-03-02", "2024-03-01")
    assert load(newest_first).observations[:, 0].tolist() == [3, 2, 1]
    with pytest.raises(ValueError, match="not the time"):
        load(text.format(20.1, 25.3, 19.9))


def test_coach_ends_each_episode_with_its_final_state(load):
    order = [10, *range(10)]
    lines = ["action,all_action_probabilities,episode_id,reward,transition_number,"]
    lines[0] += ",".join(f"state_feature_{i}" for i in order)
    for episode in range(2):
        for step, start in enumerate([f'{episode},"[0.5,0.5]",{episode},-1.0,0', f",,{episode},,"]):
            lines.append(",".join([start, *(str(i + step) for i in order)]))
    data = load("\n".join(lines))
    assert data.observations.tolist() == [list(range(11))] * 2
    assert data.final_observations.tolist() == [list(range(1, 12))] * 2
    assert (data.actions.tolist(), data.num_actions) == ([0, 1], 2)
    with pytest.warns(DataWarning, match="may be cut off"):
        assert len(load("\n".join(lines[:-1]))) == 2


def test_flag_on_the_final_states_row_counts(load):
    text = "episode,obs,action,reward,terminated\n0,1,0.5,1,0\n0,2,,,1\n1,1,0.5,1,0\n1,2,,,\n"
    assert load(text).terminated.tolist() == [True, False]


def test_done_left_unset_at_some_ends_means_terminated(load):
    assert load(CLEAN + "9,0,0,0,0,0,0\n9,1,0,0,0,0,0\n5,0,0,0,0,0,1\n").terminated.tolist() == [
        True,
        True,
        False,
        True,
    ]


@pytest.mark.parametrize(
    ("values", "count"),
    [
        (("0.0", "1.0"), 2),
        (("3.0", "3.0"), None),
        (("0.0", "5000.0"), None),
    ],
)
def test_unambiguous_whole_float_actions_load_without_warning(load, values, count):
    text = "episode,obs,action,reward\n0,0,{},0\n0,0,{},0\n".format(*values)
    assert load(text).num_actions == count
    assert load(text, discrete=False).actions[:, 0].tolist() == list(map(float, values))


@pytest.mark.parametrize("variant", ["frame", "indexed", "arrow", "csv", "parquet"])
@pytest.mark.parametrize("seed", range(3))
def test_steps_round_trip_through_every_container(tmp_path, variant, seed):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(1, 6, 8)
    states, actions = rng.normal(size=(lengths.sum() + 1, 3)), rng.normal(size=(lengths.sum(), 2))
    frame = pd.DataFrame(
        {
            "episode": np.repeat([f"e{i}" for i in range(8)], lengths),
            "observation": list(states[:-1]),
            "next_observation": states[1:].tolist(),
            "action_x": actions[:, 0],
            "action_a": actions[:, 1],
            "reward": 1,
        }
    )
    source = frame.set_index("episode") if variant == "indexed" else frame
    if variant == "arrow":
        source = pytest.importorskip("pyarrow").table(frame)
    elif variant in ("csv", "parquet"):
        source = tmp_path / f"data.{variant}"
        getattr(frame, f"to_{variant}")(source)
    data = load_dataset(source)
    assert_allclose(data.observations, states[:-1], atol=1e-7)
    assert_allclose(data.final_observations, states[lengths.cumsum()], atol=1e-7)
    assert_allclose(data.actions, actions)
    assert data.episode_returns.tolist() == lengths.tolist()
    assert data.observations.flags.writeable
