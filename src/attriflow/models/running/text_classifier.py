"""A text classifier: a decoder that answers a prompt, or a model with a head."""

from collections.abc import Sequence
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
from attriflow.models.inputs.label_tokens import AnswerTokens
from attriflow.models.inputs.prompting import PROBE, Prompter, warn_of_cuts
from attriflow.models.running import packing
from attriflow.models.running.objectives import ClassObjective
from attriflow.models.running.runtime import checked_logits, replaced
from attriflow.models.running.text_model import Arguments, TextModel

if TYPE_CHECKING:
    from transformers import PreTrainedModel

_INDEPENDENT_OUTPUTS = ("multi_label_classification", "regression")


class TextClassifier(TextModel):
    """A text classifier with its tokenizer and prompt. Get one from `load_text_classifier`.

    Its public parts are `model`, the torch module; `labels`, the classes' names; and the method `logits`.
    """

    kind = CLASSIFY
    objective: ClassObjective

    def __init__(
        self,
        model: "PreTrainedModel",
        prompter: Prompter,
        labels: Sequence[str],
        prompted: bool,
        class_order: list[int] | None = None,
        answer_tokens: AnswerTokens | None = None,
    ) -> None:
        """A `prompted` model is a decoder that answers with a label. Any other has a classification head.

        `class_order` gives each label's class in that head. The logits that we return are in the order of `labels`.
        """
        super().__init__(model, prompter, prompted)
        self.labels = list(labels)
        self._class_order = class_order or list(range(len(labels)))
        self.answer_tokens = answer_tokens
        """For a decoder that is trained on labels which start alike, the token that it answers with for each label."""
        self.label_ids = prompter.bind_labels(labels, answer_tokens) if prompted else None
        """For a prompted decoder, the id of the token whose logit stands for each label. None for a model with a
        head."""
        self.share_beginnings = prompted
        """Whether prompts that begin alike may be packed into one row, so that their beginning is computed once."""
        problem = None if prompted else getattr(model.config, "problem_type", None)
        self.objective = ClassObjective(
            "independent" if len(labels) == 1 or problem in _INDEPENDENT_OUTPUTS else "margin"
        )

    @property
    def labels_in_head_order(self) -> list[str]:
        return [label for _, label in sorted(zip(self._class_order, self.labels, strict=True))]

    def fitted(self, user_input: object, place: str) -> Input:
        source = super().fitted(user_input, place)
        if self.is_prompted and last_answer(source):
            raise AttriflowError(
                f"{place}: the chat ends with the assistant's turn, where the label is read. "
                "Leave that turn out, or load the model as a language model to explain it."
            )
        return source

    def logits(self, inputs: Sequence[GivenInput]) -> np.ndarray:
        """Compute the class logits of some texts.

        Args:
            inputs: A list of texts, of pairs of texts, of mappings of the prompt's fields, or of chats.

        Returns:
            An array shaped (inputs, classes), whose columns are in the order of `labels`.

        Example:
            >>> clf.labels[clf.logits(["A wonderful film."])[0].argmax()]  # The predicted class.
        """
        checked = self.checked(inputs)
        warn_of_cuts([self.encode(source).words_cut for source in checked], self.prompter.max_tokens)
        with self.ready():
            return self.query(checked)

    def query(self, inputs: Sequence[Input], batch_size: int | None = None) -> np.ndarray:
        """The logits (inputs, classes), like `logits` but without checking the inputs, so an empty text is allowed.

        An input that occurs several times is computed only once.
        """
        distinct = list(dict.fromkeys(inputs))
        encoded = [self.prompter.encode(source) for source in distinct]
        logits = dict(zip(distinct, self.run(encoded, batch_size), strict=True))
        return np.array([logits[source] for source in inputs]).reshape(len(inputs), len(self.labels))

    def run(self, encoded: Sequence[Encoded], batch_size: int | None = None) -> list[np.ndarray]:
        """The class logits of each encoded input. Prompts that begin alike are packed together where that pays."""
        with torch.no_grad():
            trees = [] if batch_size else self._trees(encoded)
            if trees and self._takes_trees:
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
        """The token id that pads this batch.

        A model with a head gets its config's pad token, or else a token that is not the last of any row. A decoder's
        head reads the last token that is not padding, and so finds the same one as without padding.
        """
        if self.is_prompted:
            return self.prompter.filler_id
        pad_id = getattr(self.model.config.get_text_config(), "pad_token_id", None)
        last_ids = {row.ids[-1] for row in batch}
        if pad_id is not None and 0 <= pad_id < len(self.model.get_input_embeddings().weight):
            return pad_id
        return next(token for token in (self.prompter.filler_id, *range(len(last_ids) + 1)) if token not in last_ids)

    def _trees(self, encoded: Sequence[Encoded]) -> list[packing.Tree]:
        """Pack prompts that begin alike into shared rows. The list is empty if they cannot be packed, or if packing
        would save no more than a tenth of their tokens."""
        if not self.share_beginnings or len(encoded) < 2 or any(map(self.is_long, encoded)):
            return []
        shared = self.shared_prefix_length(encoded)
        prompts = [row.ids[shared:] for row in encoded]
        limit = packing.row_limit(self.model.config, shared)
        trees = packing.pack(prompts, limit) if max(map(len, prompts)) <= limit else []
        return trees if sum(len(tree.ids) for tree in trees) < 0.9 * sum(map(len, prompts)) else []

    def _run_trees(self, trees: list[packing.Tree], shared: int) -> list[np.ndarray]:
        """Run rows of packed prompts, and return each prompt's class logits in the prompts' original order.

        The rows follow `shared` tokens whose keys and values are cached.
        """

        def run(batch: list[packing.Tree]) -> list[dict[int, np.ndarray]]:
            arguments: Arguments = {
                **packing.model_inputs(batch, shared, self.dtype, self.device),
                "use_cache": bool(shared),
            }
            if shared:
                arguments |= self._cache_arguments(self.prefix_state(self.dtype), len(batch))
            ends = [(row, path[-1]) for row, tree in enumerate(batch) for path in tree.paths.values()]
            rows, positions = torch.tensor(ends, device=self.device).T
            logits = iter(checked_logits(self._logits_at(arguments, positions[:, None], rows, self.label_ids)[:, 0]))
            return [{index: next(logits) for index in tree.paths} for tree in batch]

        # These passes keep nothing for a gradient, and so have room for more tokens.
        by_tree = self.batcher.map(run, trees, [len(tree.ids) for tree in trees], 2 * self.tokens_a_batch)
        by_prompt = {index: logits for tree_logits in by_tree for index, logits in tree_logits.items()}
        return [by_prompt[index] for index in range(len(by_prompt))]

    @property
    def _takes_trees(self) -> bool:
        """Whether prompts that are packed into one row get the same logits as alone. It is tested on first use."""
        if self._shortcuts.trees is None:
            self._shortcuts.trees = self._probe_trees()
        return self._shortcuts.trees

    def _probe_trees(self) -> bool:
        probe = [self.probe(text) for text in (PROBE, "Some more.")]
        shared = self.shared_prefix_length(probe)
        trees = packing.grow_trees([row.ids[shared:] for row in probe], sum(len(row.ids) for row in probe))
        return self._agrees(lambda: torch.tensor(np.array(self._run_trees(trees, shared))), self.forward(probe).cpu())
