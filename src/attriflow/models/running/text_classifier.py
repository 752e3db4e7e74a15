"""A text classifier: a decoder that answers a prompt, or a model with a head."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from attriflow.data.text.chats import last_answer
from attriflow.data.text.inputs import GivenInput
from attriflow.data.text.parts import Input
from attriflow.declarations.task import CLASSIFY
from attriflow.errors import AttriflowError
from attriflow.models.inputs.encoded import Encoded
from attriflow.models.inputs.prompting import PROBE, Prompter, warn_of_cuts
from attriflow.models.running import packing
from attriflow.models.running.objectives import ClassObjective
from attriflow.models.running.runtime import checked_logits, replaced
from attriflow.models.running.text_model import Arguments, TextModel

if TYPE_CHECKING:
    from transformers import PreTrainedModel

_INDEPENDENT_OUTPUTS = ("multi_label_classification", "regression")


class TextClassifier(TextModel):
    """Public: `model`, `labels` and `logits`. Build one with `load_text_classifier`."""

    kind = CLASSIFY
    objective: ClassObjective

    def __init__(
        self,
        model: "PreTrainedModel",
        prompter: Prompter,
        labels: Sequence[str],
        prompted: bool,
        class_order: list[int] | None = None,
    ) -> None:
        """`class_order` gives each label's class in the model's head. Our logits are in the order of the `labels`."""
        super().__init__(model, prompter, prompted)
        self.labels, self._class_order = list(labels), class_order or list(range(len(labels)))
        self.label_ids = prompter.bind_labels(labels) if prompted else None
        self.share_beginnings = prompted
        problem = None if prompted else getattr(model.config, "problem_type", None)
        self.objective = ClassObjective(
            "independent" if len(labels) == 1 or problem in _INDEPENDENT_OUTPUTS else "margin"
        )

    @property
    def labels_in_head_order(self) -> list[str]:
        return [label for _, label in sorted(zip(self._class_order, self.labels, strict=True))]

    def fitted(self, given: object, place: str) -> Input:
        source = super().fitted(given, place)
        if self.is_prompted and last_answer(source):
            raise AttriflowError(
                f"{place}: the chat ends with the assistant's turn, where the label is read. "
                "Leave that turn out, or load the model as a language model to explain it."
            )
        return source

    def logits(self, inputs: Sequence[GivenInput]) -> np.ndarray:
        """The class logits of each input, shaped (inputs, classes)."""
        checked = self.checked(inputs)
        warn_of_cuts([self.encode(source).words_cut for source in checked], self.prompter.max_tokens)
        with self.ready():
            return self.query(checked)

    def query(self, inputs: Sequence[Input], batch_size: int | None = None) -> np.ndarray:
        """Logits of inputs that may be empty or repeat. Each distinct one runs once."""
        distinct = list(dict.fromkeys(inputs))
        found = dict(zip(distinct, self.run([self.prompter.encode(one) for one in distinct], batch_size), strict=True))
        return np.array([found[one] for one in inputs]).reshape(len(inputs), len(self.labels))

    def run(self, encoded: Sequence[Encoded], batch_size: int | None = None) -> list[np.ndarray]:
        with torch.no_grad():
            if not batch_size and (trees := self._trees(encoded)) and self._takes_trees:
                return self._run_trees(trees, self.shared_prefix_length(encoded))
        return super().run(encoded, batch_size)

    def _read(self, batch: Sequence[Encoded], arguments: Arguments, lengths: Tensor) -> Tensor:
        if self.is_prompted:
            return self._logits_at(arguments, lengths[:, None] - 1, token_ids=self.label_ids)[:, 0]
        # A decoder's head reads the last token that is not padding, and so must know what ours is.
        with replaced(self.model.config.get_text_config(), "pad_token_id", self._filler_id(batch)):
            logits = self.model(**arguments, return_dict=True).logits
        return logits if self._class_order == sorted(self._class_order) else logits[:, self._class_order]

    def _filler_id(self, batch: Sequence[Encoded]) -> int:
        """A head's own, or else one that ends no row, so that each row is read where it would be by itself."""
        if self.is_prompted:
            return self.prompter.filler_id
        own, last = getattr(self.model.config.get_text_config(), "pad_token_id", None), {one.ids[-1] for one in batch}
        if own is not None and 0 <= own < len(self.model.get_input_embeddings().weight):
            return own
        return next(token for token in (self.prompter.filler_id, *range(len(last) + 1)) if token not in last)

    def _trees(self, encoded: Sequence[Encoded]) -> list[packing.Tree]:
        """The prompts packed by their shared beginnings, if that saves a tenth of their tokens."""
        if not self.share_beginnings or len(encoded) < 2 or any(map(self.is_long, encoded)):
            return []
        shared = self.shared_prefix_length(encoded)
        prompts, limit = [one.ids[shared:] for one in encoded], packing.row_limit(self.model.config, shared)
        trees = packing.grow_trees(prompts, limit) if max(map(len, prompts)) <= limit else []
        return trees if sum(len(tree.ids) for tree in trees) < 0.9 * sum(map(len, prompts)) else []

    def _run_trees(self, trees: list[packing.Tree], shared: int) -> list[np.ndarray]:
        def run(batch: list[packing.Tree]) -> list[dict[int, np.ndarray]]:
            arguments: Arguments = {
                **packing.model_inputs(batch, shared, self.dtype, self.device),
                "use_cache": bool(shared),
            }
            arguments |= self._cache(self.prefix_state(self.dtype), len(batch)) if shared else {}
            ends = [(row, path[-1]) for row, tree in enumerate(batch) for path in tree.paths.values()]
            rows, positions = torch.tensor(ends, device=self.device).T
            logits = iter(checked_logits(self._logits_at(arguments, positions[:, None], rows, self.label_ids)[:, 0]))
            return [{index: next(logits) for index in tree.paths} for tree in batch]

        by_tree = self.batcher.map(run, trees, [len(tree.ids) for tree in trees], self.tokens_a_batch)
        found = {index: logits for own in by_tree for index, logits in own.items()}
        return [found[index] for index in range(len(found))]

    @cached_property
    def _takes_trees(self) -> bool:
        probe = [self.probe(text) for text in (PROBE, "Some more.")]
        shared = self.shared_prefix_length(probe)
        tree = packing.grow_trees([one.ids[shared:] for one in probe], sum(len(one.ids) for one in probe))
        return self._agrees(lambda: torch.tensor(np.array(self._run_trees(tree, shared))), self.forward(probe).cpu())
