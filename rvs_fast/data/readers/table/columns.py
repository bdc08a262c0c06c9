"""Assign a role, such as observation or reward, to each column of a table."""

import re
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import chain

from rvs_fast.data.array_checks import format_items, warn
from rvs_fast.validation import OptionError

Roles = dict[str, list[str]]  # The column names of each role.

# The role of the columns that each option of `load_dataset` names.
COLUMN_OPTIONS = {
    "observation_columns": "observation",
    "action_columns": "action",
    "reward_column": "reward",
    "episode_column": "episode",
    "step_column": "step",
    "termination_column": "termination",
    "truncation_column": "truncation",
    "done_column": "done",
    "ignore_columns": "ignored",
}
_ID = r"(_?(id|idx|index|num|number|no|nr))?"
_PART = r"(_?\d+|_.+)?"
_TIME_NAMES = (r"t", r"time(_s|_ms)?", r"time_?stamp", r"date_?time", r"date")
# Each role's default names, after `_normalize_name`. A later pattern counts only if no earlier
# one matches, so that `r` is the reward only where there is no `reward`.
_DEFAULT_NAMES = {
    "episode": (
        rf"(episodes?|eps?|traj|trajectory|rollout){_ID}",
        rf"episode_name|(trial|run|game|session|demo){_ID}",
    ),
    "step": (
        rf"(steps?|time_?steps?|episode_step|transition){_ID}",
        rf"frame{_ID}",
        *_TIME_NAMES,
    ),
    "reward": (r"rewards?|rews?", r"(next|step)_reward|reward_t|r"),
    "termination": (r"(is_)?(terminated|terminals?|terminations?)",),
    "truncation": (r"(is_|time_limit_)?(truncated|truncations?|time_?outs?)",),
    "done": (r"(is_|next_|episode_)?dones?|episode_end",),
    "start": (r"episode_starts?|is_first",),
    "action": (rf"(actions?|acts?){_PART}", r"a(_?\d+)?", r"u(_?\d+)?"),
    "observation": (rf"(observations?|obs|states?){_PART}", r"features?_?\d+|[so]_?\d+"),
}
# The argument of `Dataset.from_arrays` for each role that is a flag.
FLAG_FIELDS = {"termination": "terminations", "truncation": "truncations", "done": "dones"}
_MULTI_COLUMN_ROLES = ("action", "observation")
# Never an observation or an action: these identify a row, or leak its future.
_METADATA = re.compile(
    r"(.*_)?(next|prime|ids?|idx|index|seed|infos?|returns?|rtg|rewards?|advantages?|probs?|"
    r"probability|probabilities|logp|logprobs?|logits|mask|name|date|datetime|timestamp|episode|"
    r"discount|success)(_.*|\d+)?|(new_(obs|observation|state)|next(obs|state)).*|"
    r"(.*_)?steps?|unnamed_0|row|values?|q_values?(_?\d+)?"
)
# Columns that writers add, whose meaning is certain: pandas' row index, and Coach's episode name
# and action probabilities. They are listed under "ignored" without a warning.
_WRITER_METADATA = r"unnamed_0|episode_name|all_action_probabilities"
_POSSIBLE_REWARD = r".*(reward|return).*"


def sort_naturally(names: Iterable[str]) -> list[str]:
    """Sort names with their numbers compared by value, so that `_2` precedes `_10`."""

    def compute_key(name: str) -> list[int | str]:
        tokens = re.split(r"([0-9]+)", _normalize_name(name))
        return [int(token) if index % 2 else token for index, token in enumerate(tokens)]

    return sorted(names, key=compute_key)


def is_default_name(name: str) -> bool:
    """Whether `name` is a default column name of any role."""
    return bool(_filter_names([name], "|".join(chain(*_DEFAULT_NAMES.values()))))


def is_time_name(name: str) -> bool:
    """Whether `name` denotes a timestamp, as opposed to a step counter."""
    return bool(_filter_names([name], "|".join(_TIME_NAMES)))


def assign_roles(
    names: Sequence[str], text_columns: set[str], requested: Mapping[str, Sequence[str]]
) -> Roles:
    """Assign a role to each column, by the caller's options and then by default names.

    Args:
        names: The table's column names.
        text_columns: Those that hold text.
        requested: The caller's names or wildcard patterns, by role.

    Returns:
        The columns of each role that has any, with the remainder under "ignored".

    Raises:
        ValueError: If a requested column is missing, or a role is missing or ambiguous.
    """
    roles: Roles = {}
    # Single-column roles go first, so that a wildcard matches only the remaining columns.
    for role in filter(requested.__contains__, ["ignored", *_DEFAULT_NAMES]):
        roles[role] = _resolve_patterns(requested[role], _exclude_names(names, *roles.values()))
        if len(roles[role]) > 1 and role not in (*_MULTI_COLUMN_ROLES, "ignored"):
            raise ValueError(f"The {role} is one column, not {_format_names(roles[role])}.")
    for role in _DEFAULT_NAMES:
        if role not in roles:
            roles[role] = _find_default_columns(role, _exclude_names(names, *roles.values()))
    if not roles["action"] and "action" not in requested:
        raise OptionError(
            f"No column is named like an action among {_format_names(names)}. Add a header row, "
            "or pass `action_columns=NAMES`, which may be empty."
        )

    unassigned = _exclude_names(names, *roles.values())
    numeric = _exclude_names(unassigned, text_columns)
    unknown = [name for name in numeric if not _is_metadata(name)]
    lacks_reward = not roles["reward"] and "reward" not in requested
    if lacks_reward and "observation" not in requested:
        reward_like = _filter_names(numeric, _POSSIBLE_REWARD)
        if candidates := [name for name in numeric if name in unknown + reward_like]:
            raise OptionError(
                f"No column is named like a reward, and the role of {_format_names(candidates)} is "
                "unknown. Give `reward_column=NAME`, which may be empty if there are no rewards, "
                "or give `observation_columns=NAMES`."
            )
    if not (observation_names := roles["observation"] or unknown):
        raise OptionError(
            f"No column is left for the observation among {_format_names(names)}. Pass "
            "`observation_columns=NAMES`."
        )
    next_names = _find_next_columns(observation_names, unassigned)
    ignored = _exclude_names(unassigned, observation_names, next_names)
    unexpected = _exclude_names(ignored, _filter_names(ignored, _WRITER_METADATA))
    if not roles["observation"]:
        suffix = f", and ignoring {_format_names(ignored)}" if ignored else ""
        warn(
            f"Using {_format_names(unknown)} as the observation, in that order{suffix}. Confirm or "
            "change this with `observation_columns=NAMES`."
        )
    elif unexpected and (lacks_reward or "observation" not in requested):
        warn(
            f"Ignored {_format_names(unexpected)}. To use any, give `observation_columns=NAMES` "
            "or `action_columns=NAMES`; to confirm, give `ignore_columns=NAMES`."
        )
    if lacks_reward:
        warn("No column is named like a reward. If one is, give `reward_column=NAME`.")
    roles |= {"observation": observation_names, "next observation": next_names}
    roles.pop("ignored", None)
    roles["ignored"] = _exclude_names(names, *roles.values())
    return {role: columns for role, columns in roles.items() if columns}


def _normalize_name(name: str) -> str:
    """Map `Episode ID`, `episodeId` and `episode_id` to one spelling."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).replace("'", "_prime_")
    return re.sub(r"[\W_]+", "_", spaced.casefold()).strip("_")


def _find_default_columns(role: str, unassigned: Sequence[str]) -> list[str]:
    is_multi_column = role in _MULTI_COLUMN_ROLES
    candidates = [name for name in unassigned if not (is_multi_column and _is_metadata(name))]
    matches = next(filter(None, (_filter_names(candidates, p) for p in _DEFAULT_NAMES[role])), [])
    if role == "action" and not matches:
        matches = _filter_names(unassigned, f"action{_ID}")
    normalized = [_normalize_name(name) for name in matches]
    if is_multi_column:
        stems = {re.split(r"[_\d]", name)[0] for name in normalized}
        # `obs_0, state_0` or `action, action_x` may be one quantity twice.
        is_ambiguous = len(stems) > 1 or (len(matches) > 1 and not stems.isdisjoint(normalized))
    else:
        is_ambiguous = len(matches) > 1
    if is_ambiguous:
        option = f"{role}_columns=NAMES" if is_multi_column else f"{role}_column=NAME"
        raise OptionError(
            f"More than one choice of column could be the {role}: {_format_names(matches)}. "
            f"Choose with `{'ignore_columns=NAMES' if role == 'start' else option}`."
        )
    is_numbered = len({re.sub(r"_?\d+$", "", name) for name in normalized}) == 1
    return sort_naturally(matches) if is_numbered else matches


def _find_next_columns(observation_names: Sequence[str], unassigned: Sequence[str]) -> list[str]:
    """Find the next-step column of each observation column, or none if any is missing."""

    def strip_name(name: str) -> str:
        return _normalize_name(name).replace("_", "")

    next_names = {
        stem: name
        for name in unassigned
        if (stem := re.sub("next|^new|prime", "", strip_name(name), count=1)) != strip_name(name)
    }
    matches = [next_names[key] for key in map(strip_name, observation_names) if key in next_names]
    return matches if len(matches) == len(observation_names) else []


def _resolve_patterns(patterns: Sequence[str], names: Sequence[str]) -> list[str]:
    columns = []
    for pattern in filter(None, patterns):
        if pattern in names:
            matches = [pattern]
        elif "*" in pattern:
            matches = sort_naturally(n for n in names if fnmatchcase(n.lower(), pattern.lower()))
        else:
            matches = [name for name in names if _normalize_name(name) == _normalize_name(pattern)]
        if not matches:
            raise ValueError(
                f"There is no column {pattern!r} left. Choose from {_format_names(names)}."
            )
        columns += matches
    return columns


def _filter_names(names: Iterable[str], pattern: str) -> list[str]:
    return [name for name in names if re.fullmatch(pattern, _normalize_name(name))]


def _is_metadata(name: str) -> bool:
    return _METADATA.fullmatch(_normalize_name(name)) is not None


def _exclude_names(names: Iterable[str], *groups: Iterable[str]) -> list[str]:
    assigned = {name for group in groups for name in group}
    return [name for name in names if name not in assigned]


def _format_names(names: Sequence[str]) -> str:
    return format_items(names, max_count=24)
