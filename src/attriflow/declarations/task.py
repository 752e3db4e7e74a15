"""The table of tasks, such as classifying or generating, with what a study's planner must know about each.

`tasks/protocol.py` says which functions a task's code has.
"""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class TaskKind:
    """The description of a task: a thing that a model does and attriflow explains, such as classifying a text."""

    name: str
    """The task's name in a config, which is also the name of its module in `attriflow.tasks`."""
    output: str
    """What is explained in this task, as a phrase for messages, such as "a class" or "a response"."""
    inputs: Literal["text", "image"] = "text"
    """Whether the task's models read texts or pictures."""
    has_classes: bool = False
    """Whether the task's data has class labels. Only then can a model be fine-tuned, and checked against chance."""
    has_response: bool = False
    """Whether the model's output is a text. The user or the data may supply that text in the model's place."""
    takes_prompt: bool = False
    """Whether a prompt and a system message may surround the input."""
    has_probability: bool = True
    """Whether the model gives a probability to what is explained. A class has one, and a cosine has none."""
    fields: tuple[str, ...] = ()
    """The names of the texts that make up each input, in order, such as ("question", "context").

    It is empty if the user may choose the names.
    """

    @property
    def module(self) -> str:
        """The name of the module with the task's code, below `attriflow`."""
        return f"tasks.{self.name}"


CLASSIFY = TaskKind("classify", "a class", has_classes=True, takes_prompt=True)
CLASSIFY_IMAGE = TaskKind("classify_image", "a class", "image", has_classes=True)
GENERATE = TaskKind("generate", "a response", has_response=True, takes_prompt=True)
ANSWER = TaskKind("answer", "an extracted answer", has_response=True, fields=("question", "context"))
SIMILARITY = TaskKind("similarity", "the cosine of two texts", has_probability=False)
TASKS = {kind.name: kind for kind in (CLASSIFY, CLASSIFY_IMAGE, GENERATE, ANSWER, SIMILARITY)}
OUTCOMES = ("right", "wrong")
"""What stands for the classes in the results of a task that has none: whether the response is right."""
TEXT_TASKS = tuple(name for name, kind in TASKS.items() if kind.inputs == "text")
"""The task names that a user can write. `classify_image` is not among them: users write `classify` for pictures too."""
