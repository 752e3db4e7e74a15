"""The base class of text models, which runs them in batches and computes the prompts' shared prefix only once."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from inspect import signature
from typing import TYPE_CHECKING, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from transformers import DynamicCache

from attriflow.data.text.inputs import listed_inputs
from attriflow.data.text.parts import Input, Parts
from attriflow.declarations.task import TaskKind
from attriflow.errors import AttriflowError
from attriflow.models.inputs.encoded import Encoded
from attriflow.models.inputs.prompting import PROBE, Prompter
from attriflow.models.running.batching import Batcher
from attriflow.models.running.embeddings import swapped_embeddings
from attriflow.models.running.objectives import Objective
from attriflow.models.running.precision import without_autocast
from attriflow.models.running.quantised import no_gradient_error, quantised_layer
from attriflow.models.running.runtime import (
    ComputeIn,
    cache_keyword,
    checked_logits,
    evaluating,
    has_foreign_hooks,
    ready_to_explain,
    replaced,
)
from attriflow.models.running.shortcuts import PrefixState, Shortcuts, only_where_read, prefix_cache

if TYPE_CHECKING:
    from transformers import PreTrainedConfig, PreTrainedModel

T = TypeVar("T")
R = TypeVar("R")
Arguments = dict[str, object]
"""The keyword arguments of one call of the network."""
_TOKENS_PER_BATCH = {"cpu": 384, "cuda": 8192}
_STATES_PER_BATCH = 40_000_000
"""The number of hidden-state values (tokens x layers x width) whose activations take about 2 GB in one pass."""


class TextModel(ABC):
    """The base class of all text models: a transformers network, with the `Prompter` that encodes its inputs.

    It pads batches, and caches the keys and values of the tokens with which all prompts begin (the shared prefix).
    Either shortcut is dropped if a test on a short input shows that it changes the results.
    """

    inputs = "text"
    kind: TaskKind
    objective: Objective

    def __init__(self, model: "PreTrainedModel", prompter: Prompter, is_prompted: bool) -> None:
        """`is_prompted` says that the output is read from the language model's next-token logits, and not from a task's
        head, such as a classifier's."""
        self.model, self.prompter, self.is_prompted = model, prompter, is_prompted
        self.share_prefix = is_prompted
        """Whether the tokens with which every prompt begins may be computed once and then read from a cache."""
        keywords = signature(without_adapter(model).forward).parameters
        self._cache_keyword = cache_keyword(without_adapter(model))
        self._longrope_threshold = _longrope_threshold(model.config.get_text_config())
        self._has_cache = is_prompted or "use_cache" in keywords
        self.calibrations: dict[Hashable, object] = {}
        """A cache in which attribution methods keep what they have measured about this model. It is cleared when a
        `with model.ready()` block begins and when it ends."""
        self._prefix_states: dict[torch.dtype, PrefixState] = {}
        self._is_hooked = False
        self._quantised: str | None = None
        """The name of a quantised layer that passes no gradient, if the model has one."""
        self._shortcuts = Shortcuts()
        self.batcher = Batcher()

    @abstractmethod
    def _read(self, batch: Sequence[Encoded], arguments: Arguments, lengths: Tensor) -> Tensor:
        """Call the network, and return the values (rows, values) that the `objective` weighs, such as class logits."""

    def encode(self, source: Input) -> Encoded:
        """The input as this model's tokens, cut to fit its context."""
        return self.prompter.encode(source)

    def probe(self, text: str) -> Encoded:
        """An encoded input with `text` in each of the prompt's placeholders, for testing whether a speed-up such as
        padding changes the results."""
        return self.encode(self.prompter.filled(text))

    @property
    def lookup(self) -> torch.nn.Module:
        """The layer that embeds the input's tokens."""
        return self.model.get_input_embeddings()

    @property
    def device(self) -> torch.device:
        return self.model.get_input_embeddings().weight.device

    @property
    def dtype(self) -> torch.dtype:
        return self.model.get_input_embeddings().weight.dtype

    def fitted(self, user_input: object, place: str) -> Input:
        """Check one input from a user, and return it in the form in which this model reads it.

        `place` names the input in error messages, as in "Row 3".
        """
        return self.prompter.fit(user_input, place)

    def checked(self, inputs: object) -> list[Input]:
        """A user's inputs as a list, each checked and in the form in which this model reads it."""
        rows = enumerate(listed_inputs(inputs))
        fitted = [self.fitted(user_input, f"Row {row} (counting from 0)") for row, user_input in rows]
        orders = {source.names for source in fitted if isinstance(source, Parts) and source.kind == "pair"}
        in_both_orders = [names for names in orders if names[::-1] in orders]
        if in_both_orders:
            first, second = in_both_orders[0]
            raise AttriflowError(
                f"'{first}' and '{second}' come in both orders, and a pair is read in its order. Use one."
            )
        self.prompter.warn_of_special_tokens(fitted)
        return fitted

    @contextmanager
    def ready(self) -> Iterator[None]:
        """The context for running or explaining the model: frozen, in evaluation mode and without autocast.

        Nothing that was computed from the weights is kept from one such block to the next, since the user may change
        the weights in between.
        """
        was_hooked, was_quantised = self._is_hooked, self._quantised
        self._is_hooked = any(map(has_foreign_hooks, self.model.modules()))
        self._quantised = quantised_layer(self.model)
        if self._quantised:
            # A quantised layer's values depend on all that shares a pass, so each input runs alone and whole.
            self._shortcuts = Shortcuts.none()
        elif was_hooked or self._is_hooked or was_quantised:
            # A hook may count positions, which the shortcuts shift, so they are tried out again.
            self._shortcuts = Shortcuts()
        self.forget()
        try:
            with ready_to_explain(self.model), without_autocast(self.model, self.dtype):
                self.settle_shortcuts()
                yield
        finally:
            self.forget()

    def settle_shortcuts(self) -> bool:
        """Test now whether padding, and caching the prompts' shared beginning, leave the results unchanged. Return
        whether both are used.

        Otherwise the tests would run at first use, inside a method's hooks or with dropout switched on.
        """
        return self._pads and bool(self.share_prefix and self._prefix)

    def forget(self) -> None:
        """Drop what was computed from the weights: the cached keys and values of the prompts' shared beginning, and
        what attribution methods have kept in `calibrations`."""
        self._prefix_states.clear()
        self.calibrations.clear()

    def run(self, encoded: Sequence[Encoded], batch_size: int | None = None) -> list[np.ndarray]:
        """The values of `forward` for each of any number of encoded inputs, in batches and without gradients."""
        with torch.no_grad():
            return self.map(lambda batch: list(checked_logits(self.forward(batch))), encoded, encoded, batch_size)

    def map(
        self,
        run: Callable[[list[T]], Sequence[R]],
        items: Sequence[T],
        encoded: Sequence[Encoded],
        size: int | None,
        is_watched: bool = False,
    ) -> list[R]:
        """Call `run` on batches of the `items`, and return the results in the items' order.

        `encoded` has each item's tokens, by which items of similar length are batched. `size`, if given, is the most
        items in a batch. `is_watched` says that an attribution method intercepts each torch operation, which has a
        fixed cost and so calls for larger batches.
        """
        budget = self._watched_token_budget if is_watched else self.tokens_a_batch
        size = 1 if self._quantised else size
        # Chats may open in different ways, and all the rows of a batch must share the prefix or none.
        # An encoder-decoder's head also needs equally many end tokens in each row, and a pair has more than a text.
        groups = [(self.shared_prefix_length([row]), row.parts.kind == "pair", self.is_long(row)) for row in encoded]
        results: dict[int, R] = {}
        for group in set(groups):
            indices = [index for index, item_group in enumerate(groups) if item_group == group]
            costs = [self.cost(encoded[index]) for index in indices]
            group_results = self.batcher.map(run, [items[index] for index in indices], costs, budget, size, self._pads)
            results |= dict(zip(indices, group_results, strict=True))
        return [results[index] for index in range(len(items))]

    @property
    def tokens_a_batch(self) -> int:
        """The default number of tokens, padding included, in one batch on this device."""
        return _TOKENS_PER_BATCH.get(self.device.type, 384)

    @property
    def _watched_token_budget(self) -> int:
        """The most tokens in one batch when an attribution method intercepts each torch operation.

        On a GPU it is the usual number. On a CPU it is up to three times that, as far as the activations stay within
        about 2 GB. Larger batches are slower, since they leave the processor's cache.
        """
        config = self.model.config.get_text_config()
        states = getattr(config, "num_hidden_layers", 32) * getattr(config, "hidden_size", 4096)
        if self.device.type != "cpu":
            return self.tokens_a_batch
        return int(np.clip(_STATES_PER_BATCH // states, self.tokens_a_batch, 3 * self.tokens_a_batch))

    def cost(self, encoded: Encoded) -> int:
        """The number of tokens that `forward` computes for this prompt."""
        return len(encoded.ids) - self.shared_prefix_length([encoded])

    def rows_a_batch(self, encoded: Encoded) -> int:
        """The number of inputs as long as this one that fit into one batch."""
        return max(1, self.tokens_a_batch // self.cost(encoded))

    def shared_prefix_length(self, batch: Sequence[Encoded]) -> int:
        """How many of each row's first tokens `forward` takes from the key-value cache instead of computing them.

        Those are the tokens with which every prompt begins. It is 0 if any row of the batch cannot use them.
        """
        prefix = self._prefix if self.share_prefix else []
        shares = (
            row.start > len(prefix) and row.ids[: len(prefix)] == prefix and not self.is_long(row) for row in batch
        )
        return len(prefix) if all(shares) else 0

    def is_long(self, encoded: Encoded) -> bool:
        """Whether this input is long enough for LongRoPE to encode its positions differently from a short input's.

        A long input and a short one cannot share a pass.
        """
        return len(encoded.ids) > self._longrope_threshold

    def _filler_id(self, batch: Sequence[Encoded]) -> int:
        return self.prompter.filler_id

    def token_ids(self, batch: Sequence[Encoded]) -> tuple[Tensor, Tensor]:
        """The batch's token ids (rows, tokens), padded on the right, and each row's length.

        Both leave out the prompts' shared beginning, if its keys and values are cached.
        """
        shared = self.shared_prefix_length(batch)
        rows = [torch.tensor(encoded.ids[shared:]) for encoded in batch]
        padded = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=self._filler_id(batch))
        return padded.to(self.device), torch.tensor([len(row) for row in rows], device=self.device)

    def embed(self, batch: Sequence[Encoded]) -> Tensor:
        """The token embeddings (rows, tokens, width) of the ids that `token_ids` gives, without gradients."""
        with torch.no_grad():
            return self.lookup(self.token_ids(batch)[0])

    def forward(
        self, batch: Sequence[Encoded], embeddings: Tensor | None = None, prefix: PrefixState | None = None
    ) -> Tensor:
        """Run one batch, and return the values (rows, values), such as class logits, whose weighted sum is explained.

        `embeddings`, shaped as `embed` gives them, replace the tokens' own. `prefix` replaces the cached keys and
        values of the tokens with which every prompt begins.
        """
        if embeddings is None and len({len(row.ids) for row in batch}) > 1 and not self._pads:
            rows = [self.forward([row], prefix=prefix)[0] for row in batch]
            return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
        arguments, lengths = self._arguments(batch, prefix)
        if embeddings is None:
            return self._read(batch, arguments, lengths)
        if self._quantised and embeddings.requires_grad:
            raise no_gradient_error(self._quantised)
        with self._swapped(embeddings):
            return self._read(batch, arguments, lengths)

    def _swapped(self, embeddings: Tensor) -> AbstractContextManager[None]:
        """The context in which the token lookup returns `embeddings`.

        Unlike `inputs_embeds`, this still gives the model the ids, which it needs for positions and pooling.
        """
        return swapped_embeddings(self.model, embeddings)

    def _arguments(self, batch: Sequence[Encoded], prefix: PrefixState | None = None) -> tuple[Arguments, Tensor]:
        """The keyword arguments of the network's call for this batch, and each row's length after the shared prefix."""
        ids, lengths = self.token_ids(batch)
        shared = self.shared_prefix_length(batch)
        mask = torch.arange(shared + ids.shape[1], device=self.device) < (shared + lengths)[:, None]
        for row, encoded in enumerate(batch):
            if encoded.masked:
                mask[row, list(encoded.masked)] = False
        arguments: Arguments = {"input_ids": ids, "attention_mask": mask.long()}
        if any(encoded.segments for encoded in batch):
            rows = [torch.tensor(encoded.segments or [0] * len(encoded.ids)) for encoded in batch]
            arguments["token_type_ids"] = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True).to(self.device)
        if self._has_cache:
            arguments["use_cache"] = bool(shared)
        if shared:
            arguments |= self._cache_arguments(prefix or self.prefix_state(self.dtype), len(batch))
        return arguments, lengths

    def _cache_arguments(self, prefix: PrefixState, rows: int) -> Arguments:
        """The keyword argument that gives the network the prefix's keys and values, for each of `rows` rows."""
        return {self._cache_keyword: prefix_cache(prefix, rows)}

    def prefix_state(self, dtype: torch.dtype) -> PrefixState:
        """Each layer's keys and values for the tokens with which every prompt begins, computed in `dtype`.

        They are cached until `forget` is called.
        """
        if dtype not in self._prefix_states:
            with torch.no_grad(), ComputeIn(dtype, self.dtype):
                self._prefix_states[dtype] = self.compute_prefix(self._prefix)
        return self._prefix_states[dtype]

    def compute_prefix(self, prefix: Sequence[int]) -> PrefixState:
        """Run the decoder on the token ids `prefix`, and return each layer's keys and values."""
        ids, cache = torch.tensor([prefix], device=self.device), DynamicCache()
        arguments = {
            "input_ids": ids,
            "attention_mask": torch.ones_like(ids),
            "use_cache": True,
            self._cache_keyword: cache,
        }
        self._logits_at(arguments, ids.new_zeros(1, 1), token_ids=[0])
        return [(layer.keys, layer.values) for layer in cache.layers]

    def _logits_at(
        self, arguments: Arguments, positions: Tensor, rows: Tensor | None = None, token_ids: list[int] | None = None
    ) -> Tensor:
        """A decoder's logits (rows, steps, tokens) at the `positions` (rows, steps), for `token_ids` or all tokens.

        `rows` says which row of the batch each row of `positions` refers to; by default they correspond. The output
        layer computes no other logits, and any scaling that the model applies after that layer still runs.
        """
        head = self.model.get_output_embeddings()
        full_forward = head.forward
        calls = []
        row_indices = (torch.arange(len(positions), device=positions.device) if rows is None else rows)[:, None]

        def forward(hidden: Tensor) -> Tensor:
            calls.append(hidden.shape)
            states = hidden[row_indices, positions]
            if token_ids is None:
                return full_forward(states)
            if type(head) is not torch.nn.Linear:
                return full_forward(states)[..., token_ids]
            # The margin is a small difference of large logits, so this last sum gets double precision.
            bias = None if head.bias is None else head.bias[token_ids].double()
            return functional.linear(states.double(), head.weight[token_ids].double(), bias)

        if self._quantised:
            logits = self.model(**arguments, return_dict=True).logits[row_indices, positions]
            return logits if token_ids is None else logits[..., token_ids]
        with replaced(head, "forward", forward), only_where_read(without_adapter(self.model), row_indices, positions):
            logits = self.model(**arguments, return_dict=True).logits
        if len(calls) != 1:
            raise AttriflowError(
                "This model does not compute its logits with its own output layer, so we cannot read them."
            )
        return logits

    @property
    def _prefix(self) -> list[int]:
        """The token ids with which every prompt begins, or an empty list if caching their keys and values changes the
        logits, as it does in recurrent models."""
        if self._shortcuts.prefix is None:
            self._shortcuts.prefix = self._probe_prefix()
        return self._shortcuts.prefix

    def _probe_prefix(self) -> list[int]:
        prefix = self.prompter.prefix
        probe = [self.probe(PROBE)]
        # `forward` reads the shortcuts, so they are set for each of the two passes that are compared.
        self._shortcuts.prefix = []
        if not prefix or not self._pads:
            return []
        with torch.no_grad(), evaluating(self.model):
            plain = self.forward(probe)
            self._shortcuts.prefix = prefix
            return prefix if self._agrees(lambda: self.forward(probe), plain) else []

    @property
    def _pads(self) -> bool:
        """Whether rows may be padded. Padding changes the results of models that read the last position or convolve."""
        if self._shortcuts.padding is None:
            self._shortcuts.padding = self._probe_padding()
        return self._shortcuts.padding

    def _probe_padding(self) -> bool:
        if self.is_prompted and not self._is_hooked:
            return True
        self._shortcuts.padding = True  # So that `forward` pads during the trial.
        short, long = self.probe("Few"), self.probe(f"{PROBE} {PROBE} {PROBE}")
        with torch.no_grad(), evaluating(self.model), replaced(self, "share_prefix", False):
            return self._agrees(lambda: self.forward([short, long])[:1], self.forward([short]))

    def _agrees(self, shortcut: Callable[[], Tensor], plain: Tensor) -> bool:
        """Whether `shortcut` runs without an error and gives the `plain` values, apart from rounding."""
        try:
            values = shortcut()
        except torch.OutOfMemoryError:
            raise
        except Exception:
            return False
        noise = max(1e-4, 8 * torch.finfo(self.dtype).eps) * max(1.0, float(plain.abs().max()))
        return float((plain - values).abs().max()) <= noise


def _longrope_threshold(config: "PreTrainedConfig") -> float:
    """The sequence length above which the model's LongRoPE switches frequencies. Infinite for other models."""
    rope = getattr(config, "rope_parameters", None) or {}
    # The parameters are given either once, or once for each type of layer.
    candidates = [parameters for parameters in (rope, *rope.values()) if isinstance(parameters, dict)]
    longropes = [parameters for parameters in candidates if parameters.get("rope_type") == "longrope"]
    key = "original_max_position_embeddings"
    return min((parameters.get(key) or getattr(config, key) for parameters in longropes), default=np.inf)


def without_adapter(model: "PreTrainedModel") -> "PreTrainedModel":
    """The transformers network inside a PEFT model. Any other model is returned as it is."""
    # Testing for the method, and not for the class, saves importing PEFT, which takes seconds.
    return model.get_base_model() if hasattr(model, "get_base_model") else model
