"""RAFA (Liu et al., 2024): receding-horizon planning with a language model and a memory."""

from rvs_fast.rafa.agent import solve
from rvs_fast.rafa.chat import CallError, Chat, ServerError
from rvs_fast.rafa.game24 import Game24
from rvs_fast.rafa.language_model import LanguageModel
from rvs_fast.rafa.model import CallLimitError, Context, Model
from rvs_fast.rafa.planner import plan
from rvs_fast.rafa.results import Interaction, Result, Results
from rvs_fast.rafa.runs import load_results, run
from rvs_fast.rafa.scripted import ScriptedModel
from rvs_fast.rafa.settings import Settings
from rvs_fast.rafa.task import Memory, Outcome, State, Step, Task
from rvs_fast.rafa.text_game import TextGame

__all__ = [
    "CallError",
    "CallLimitError",
    "Chat",
    "Context",
    "Game24",
    "Interaction",
    "LanguageModel",
    "Memory",
    "Model",
    "Outcome",
    "Result",
    "Results",
    "ScriptedModel",
    "ServerError",
    "Settings",
    "State",
    "Step",
    "Task",
    "TextGame",
    "load_results",
    "plan",
    "run",
    "solve",
]
