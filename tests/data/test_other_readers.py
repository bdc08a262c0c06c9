import json

import h5py
import numpy as np
import pandas as pd
import pytest

from rvs_fast import load_dataset
from rvs_fast.data.array_checks import DataWarning


class TestD3rlpy:
    @pytest.fixture
    def v1_arrays(self):
        return {
            "observations": np.zeros((7, 2), np.float32),
            "actions": np.float32([0, 1, 0, 1, 1, 0, 0]),
            "rewards": np.ones(7),
            "terminals": np.float32([0, 1, 1, 0, 0, 0, 0]),
            "episode_terminals": np.float32([0, 0, 1, 0, 0, 1, 0]),
            "discrete_action": True,
            "version": "1.0",
        }

    def build_v2_arrays(self, actions, parts=("",)):
        arrays = {"num_episodes": 11, "version": "2.1"}
        for i in range(11):
            arrays |= {f"observations_{i}{part}": np.full((2, 1), i + 0.5) for part in parts}
            arrays |= {
                f"actions_{i}": actions,
                f"rewards_{i}": np.full((2, 1), i),
                f"terminated_{i}": i == 3,
            }
        return arrays

    def test_v1_splits_on_episode_terminals_alone(self, write_hdf5, v1_arrays):
        data = load_dataset(write_hdf5(v1_arrays, "data.h5"))
        assert data.episode_lengths.tolist() == [3, 3, 1]
        assert data.endings.tolist() == [0, 1, 2]
        assert data.num_actions == 2

    def test_v1_falls_back_to_terminals(self, write_hdf5, v1_arrays):
        del v1_arrays["episode_terminals"]
        v1_arrays["terminals"][1] = 0
        assert load_dataset(write_hdf5(v1_arrays)).episode_lengths.tolist() == [3, 4]

    @pytest.mark.parametrize("has_episode_terminals", [True, False])
    def test_unversioned_file_has_its_rewards_aligned(self, write_hdf5, has_episode_terminals):
        arrays = {
            "observations": np.float32([0, 1, 2, 10, 11, 12, 13])[:, None],
            "actions": np.int32([0, 1, 0, 1, 1, 0, 0]),
            "rewards": np.float32([0, 5, 6, 0, 7, 8, 9]),
            "terminals": np.float32([0, 0, 1, 0, 0, 0, 0]),
            "discrete_action": True,
        }
        if has_episode_terminals:
            arrays["episode_terminals"] = np.float32([0, 0, 1, 0, 0, 0, 1])
        data = load_dataset(write_hdf5(arrays))
        assert data.observations[:, 0].tolist() == [0, 1, 10, 11, 12]
        assert data.actions.tolist() == [0, 1, 1, 1, 0]
        assert data.rewards.tolist() == [5, 6, 7, 8, 9]
        assert data.final_observations[:, 0].tolist() == [2, 13]
        assert (data.episode_ends.tolist(), data.terminated.tolist()) == ([2, 5], [True, False])

    def test_unversioned_file_with_a_reward_before_any_action_is_rejected(
        self, write_hdf5, v1_arrays
    ):
        del v1_arrays["version"]
        with pytest.raises(ValueError, match=r"no version.*rewards\[0\] is 1.0"):
            load_dataset(write_hdf5(v1_arrays))

    def test_v2_orders_episodes_by_index(self, write_hdf5):
        data = load_dataset(write_hdf5(self.build_v2_arrays([[0], [1]])))
        assert data.episode_returns.tolist() == list(range(0, 22, 2))
        assert np.flatnonzero(data.terminated).tolist() == [3]
        assert (data.num_actions, data.actions.shape, data.final_observations) == (2, (22,), None)

    def test_v2_tuple_observations(self, write_hdf5):
        data = load_dataset(write_hdf5(self.build_v2_arrays([[0.5], [1]], ("_0", "_1"))))
        assert data.observations[-1].tolist() == [10.5, 10.5]
        assert data.num_actions is None

    def test_v2_whole_floats_are_indices_or_raise(self, write_hdf5):
        path = write_hdf5(self.build_v2_arrays([[0.0], [1.0]]))
        assert load_dataset(path).num_actions == 2
        assert load_dataset(path, discrete=False).num_actions is None
        with pytest.raises(ValueError, match="discrete=True or discrete=False"):
            load_dataset(write_hdf5(self.build_v2_arrays([[-1.0], [1.0]])))

    def test_later_episode_may_have_a_wider_type(self, write_hdf5):
        data = load_dataset(
            write_hdf5(self.build_v2_arrays([[0], [1]]) | {"rewards_2": [[0.5], [0.25]]})
        )
        assert data.episode_returns[:4].tolist() == [0, 2, 0.75, 6]

    @pytest.mark.parametrize(
        ("changes", "message"),
        [
            ({"rewards_4": [[1]]}, "episode 4: rewards has 1 rows"),
            ({"observations_4": np.zeros((2, 3))}, r"episode 4: .*shape \(3,\), but \(1,\)"),
            ({"num_episodes": 12}, "observations_11 is missing"),
            ({"num_episodes": 0}, "no episodes"),
            ({"num_episodes": np.inf}, "one whole number"),
            ({"num_episodes": 10.5}, "one whole number"),
        ],
    )
    def test_v2_errors_name_the_episode(self, write_hdf5, changes, message):
        with pytest.raises(ValueError, match=message):
            load_dataset(write_hdf5(self.build_v2_arrays([[0], [1]]) | changes))


class TestNpz:
    @pytest.fixture
    def load(self, tmp_path):
        def load(**arrays):
            np.savez(tmp_path / "data.npz", **arrays)
            return load_dataset(tmp_path / "data.npz")

        return load

    def test_stable_baselines_flags_first_rows(self, load):
        data = load(
            obs=np.zeros((5, 2)),
            actions=[[0], [1], [2], [0], [1]],
            rewards=np.arange(5),
            episode_starts=[1, 0, 0, 1, 0],
        )
        assert data.episode_returns.tolist() == [3, 7]
        assert data.terminated.tolist() == [False, True]
        assert data.actions.tolist() == [0, 1, 2, 0, 1]

    def test_stable_baselines_image_paths_are_not_opened(self, load):
        with pytest.raises(ValueError, match="paths of image files"):
            load(obs=["a.jpg"], actions=[0], episode_starts=[1])

    def test_imitation_stores_final_observations_inline(self, load):
        data = load(
            obs=[0, 1, 2, 3, 10, 11, 12, 20, 21],
            acts=np.arange(6) / 2,
            rews=np.ones(6),
            indices=[3, 5],
            terminal=[True, True, False],
            infos=np.array([{}] * 6),
        )
        assert data.observations[:, 0].tolist() == [0, 1, 2, 10, 11, 20]
        assert data.final_observations[:, 0].tolist() == [3, 12, 21]
        assert data.endings.tolist() == [1, 0, 2]

    def test_imitation_with_one_episode_and_no_rewards(self, load):
        data = load(obs=[0, 1, 2], acts=[0, 1], indices=[], terminal=[True])
        assert (len(data), data.num_episodes, data.returns) == (2, 1, None)
        with pytest.raises(ValueError, match="require 3 obs"):
            load(obs=[0, 1], acts=[0, 1], indices=[], terminal=[True])

    def test_pickled_array_is_never_loaded(self, load, tmp_path):
        class Payload:
            def __reduce__(self):
                return (tmp_path / "ran").touch, ()

        with pytest.raises(ValueError, match="observations is pickled"):
            load(observations=np.array([Payload()]), terminals=[1])
        assert not (tmp_path / "ran").exists()


class TestRobomimic:
    @pytest.fixture
    def path(self, write_hdf5):
        arrays = {"mask/valid": [b"demo_10", b"demo_2"]}
        for i in range(11):
            demo = {"actions": np.zeros((3, 2)), "rewards": [0, i, i], "dones": [0, i > 0, i > 0]}
            for group, shift in (("obs", 0), ("next_obs", 1)):
                demo[f"{group}/camera"] = np.full((3, 16, 16, 3), i, np.uint8)
                demo[f"{group}/gripper"] = np.full((3, 1), i)
                demo[f"{group}/position"] = np.arange(3.0)[:, None] + shift
            arrays |= {f"data/demo_{i}/{name}": values for name, values in demo.items()}
        return write_hdf5(arrays)

    def test_demo_is_an_episode(self, path):
        data = load_dataset(path, observation_keys=["position", "gripper"])
        assert data.episode_returns.tolist() == list(range(0, 22, 2))
        assert data.terminated.tolist() == [False] + [True] * 10
        assert data.observations[-1].tolist() == [2, 10]
        assert data.final_observations[-1].tolist() == [3, 10]

    def test_observation_keys_select_images_or_vectors(self, path):
        with pytest.raises(ValueError, match=r"camera \[16, 16, 3\].*observation_keys"):
            load_dataset(path)
        with pytest.raises(ValueError, match=r"no part 'arm'.*gripper"):
            load_dataset(path, observation_keys="arm")
        images = load_dataset(path, observation_keys="camera").observations
        assert (images.shape, images.dtype) == ((33, 16, 16, 3), np.uint8)

    def test_mask_selects_demonstrations(self, path):
        data = load_dataset(path, observation_keys="gripper", mask="valid")
        assert data.episode_returns.tolist() == [4, 20]
        with pytest.raises(ValueError, match=r"no mask 'train'.*valid"):
            load_dataset(path, mask="train")

    @pytest.mark.parametrize(("kind", "env_id"), [(1, None), (2, "Hopper-v5")])
    def test_only_a_gym_environment_gives_an_id(self, path, kind, env_id):
        with h5py.File(path, "a") as file:
            file["data"].attrs["env_args"] = json.dumps({"env_name": "Hopper-v5", "type": kind})
        assert load_dataset(path, observation_keys="gripper").env_id == env_id


class TestSources:
    @pytest.fixture(params=["hdf5", "npz", "parquet"])
    def path(self, request, tmp_path, write_hdf5):
        arrays = dict.fromkeys(["observations", "actions", "rewards"], np.full(50, 0.5))
        arrays["timeouts"] = np.arange(50) % 10 == 9
        write_hdf5(arrays)
        np.savez(tmp_path / "data.npz", **arrays)
        pd.DataFrame(arrays).to_parquet(tmp_path / "data.parquet")
        return tmp_path / f"data.{request.param}"

    @pytest.mark.parametrize(
        ("fraction", "message"), [(0, "empty"), (0.01, "truncated"), (0.8, "truncated")]
    )
    def test_truncated_file_raises(self, path, fraction, message):
        assert load_dataset(path).num_episodes == 5
        path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
        with pytest.raises(ValueError, match=rf"{path.name}: .* is {message}"):
            load_dataset(path)

    @pytest.mark.parametrize("option", [{"download": True}, {"mask": "a"}, {"separator": ";"}])
    def test_option_for_another_format_is_an_error(self, path, option):
        with pytest.raises(ValueError, match=f"{next(iter(option))} does not apply"):
            load_dataset(path, **option)

    @pytest.mark.parametrize(
        ("marker", "source", "format_name"),
        [
            ("robot/meta/info.json", "robot", "LeRobot dataset"),
            ("robot-v1/meta/info.json", "robot-v1", "LeRobot dataset"),
            ("replay/.zgroup", "replay", "zarr store"),
            ("replay/zarr.json", "replay", "zarr store"),
            ("replay.zarr.zip", "replay.zarr.zip", "zarr store"),
            ("rollouts/dataset_info.json", "rollouts", "datasets directory"),
        ],
    )
    def test_unsupported_format_is_named(self, tmp_path, marker, source, format_name):
        (tmp_path / marker).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / marker).write_text("{}")
        with pytest.raises(ValueError, match=f"{format_name}, a format that is not supported"):
            load_dataset(tmp_path / source)

    def test_unused_array_is_reported_when_rewards_are_missing(self):
        arrays = {"obs": [0.5, 1], "action": [0.5, 1], "timeouts": [0, 1]}
        assert load_dataset(arrays | {"reward": [1, 2]}).episode_returns.tolist() == [3]
        with pytest.warns(DataWarning, match="named rewards.*ignored: payoff"):
            load_dataset(arrays | {"payoff": [1, 2]})

    def test_invalid_source_raises(self, tmp_path, write_hdf5):
        with pytest.raises(FileNotFoundError, match=r"gone\.csv does not exist"):
            load_dataset(tmp_path / "gone.csv")
        (tmp_path / "data.pkl").write_text("anything")
        for source, message in [
            (tmp_path / "data.pkl", "'.pkl' cannot be read"),
            (tmp_path, "not a Minari dataset"),
            (write_hdf5({"weights": [1]}), "No known format has these keys: weights"),
            ([1, 2], "not a source"),
        ]:
            with pytest.raises(ValueError, match=message):
                load_dataset(source)
