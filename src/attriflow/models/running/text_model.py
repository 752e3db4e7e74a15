"""Running a text model fast: in batches, and with the prompt's shared prefix computed once."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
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
from attriflow.models.running.last_layer import only_where_read
from attriflow.models.running.objectives import Objective
from attriflow.models.running.precision import without_autocast
from attriflow.models.running.quantised import no_gradient, quantised_layer
from attriflow.models.running.runtime import ComputeIn, checked_logits, evaluating, has_foreign_hooks, lent, replaced

if TYPE_CHECKING:
    from transformers import PreTrainedConfig, PreTrainedModel

T = TypeVar("T")
R = TypeVar("R")
PrefixState = list[tuple[Tensor, Tensor]]
"""Each layer's keys and values for the prompt's shared prefix."""
Arguments = dict[str, object]
"""The keyword arguments of one call of the network."""
_TOKENS_A_BATCH = {"cpu": 384, "cuda": 8192}
_STATES_A_BATCH = 40_000_000


class TextModel(ABC):
    """What the models of all tasks on text share. A shortcut is used only if a probe finds it harmless."""

    inputs = "text"
    kind: TaskKind
    objective: Objective
    _VERDICTS = ("_prefix", "_pads", "_takes_trees")

    def __init__(self, model: "PreTrainedModel", prompter: Prompter, is_prompted: bool) -> None:
        self.model, self.prompter, self.is_prompted = model, prompter, is_prompted
        self.share_prefix = is_prompted
        # Models that ship their own code still use the older name.
        keywords = signature(without_adapter(model).forward).parameters
        self._cache_keyword = "cache" if "cache" in keywords else "past_key_values"
        self._longest_short = _longest_short(model.config.get_text_config())
        self._has_cache = is_prompted or "use_cache" in keywords
        self.calibrations: dict[Hashable, object] = {}
        """What methods have measured about this model during one call."""
        self._prefix_states: dict[torch.dtype, PrefixState] = {}
        self._is_hooked = False
        self._quantised: str | None = None
        self.batcher = Batcher()

    @abstractmethod
    def _read(self, batch: Sequence[Encoded], arguments: Arguments, lengths: Tensor) -> Tensor:
        """Call the network, and return (batch, values): what the `objective` weighs, such as one logit a class."""

    def encode(self, source: Input) -> Encoded:
        return self.prompter.encode(source)

    def probe(self, text: str) -> Encoded:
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

    def fitted(self, given: object, place: str) -> Input:
        """A user's input, checked and in the form in which this model reads it."""
        return self.prompter.fit(given, place)

    def checked(self, inputs: object) -> list[Input]:
        rows = enumerate(listed_inputs(inputs))
        fitted = [self.fitted(given, f"Row {row} (counting from 0)") for row, given in rows]
        orders = {one.names for one in fitted if isinstance(one, Parts) and one.kind == "pair"}
        for first, second in (names for names in orders if names[::-1] in orders):
            raise AttriflowError(
                f"'{first}' and '{second}' come in both orders, and a pair is read in its order. Use one."
            )
        self.prompter.warn_of_special_tokens(fitted)
        return fitted

    @contextmanager
    def ready(self) -> Iterator[None]:
        """The span of one call. Nothing computed from the weights enters or leaves it, since they may change unseen."""
        was_hooked, self._is_hooked = self._is_hooked, any(map(has_foreign_hooks, self.model.modules()))
        was_quantised, self._quantised = self._quantised, quantised_layer(self.model)
        if was_hooked or self._is_hooked or was_quantised:  # A hook may count positions, which our shortcuts shift.
            for verdict in self._VERDICTS:
                vars(self).pop(verdict, None)
        if self._quantised:  # Its values depend on all that shares a pass, so each input runs alone and whole.
            vars(self).update(_prefix=[], _pads=False, _takes_trees=False)
        self.forget()
        try:
            with lent(self.model), without_autocast(self.model, self.dtype):
                self.settle_shortcuts()
                yield
        finally:
            self.forget()

    def settle_shortcuts(self) -> bool:
        """Run the probes now, outside any method's hooks and before dropout is switched on."""
        return self._pads and bool(self.share_prefix and self._prefix)

    def forget(self) -> None:
        """Drop what was computed from the weights."""
        self._prefix_states.clear()
        self.calibrations.clear()

    def run(self, encoded: Sequence[Encoded], batch_size: int | None = None) -> list[np.ndarray]:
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
        """`run` on batches of items of similar length. A watched pass has a fixed cost, so its batches are larger."""
        budget = self._tokens_a_watched_batch if is_watched else self.tokens_a_batch
        size = 1 if self._quantised else size
        found: dict[int, R] = {}
        # Chats may open in different ways, and all the rows of a batch must share the prefix or none.
        # An encoder-decoder's head also wants as many end tokens in each row, which a pair and a text have not.
        kinds = [(self.shared_prefix_length([one]), one.parts.kind == "pair", self.is_long(one)) for one in encoded]
        for kind in set(kinds):
            own = [at for at, own_kind in enumerate(kinds) if own_kind == kind]
            costs = [self.cost(encoded[at]) for at in own]
            results = self.batcher.map(run, [items[at] for at in own], costs, budget, size, self._pads)
            found |= dict(zip(own, results, strict=True))
        return [found[at] for at in range(len(items))]

    @property
    def tokens_a_batch(self) -> int:
        return _TOKENS_A_BATCH.get(self.device.type, 384)

    @property
    def _tokens_a_watched_batch(self) -> int:
        """Up to six times as many on a CPU, as far as a model of this size keeps its activations in about 2 GB."""
        config = self.model.config.get_text_config()
        states = getattr(config, "num_hidden_layers", 32) * getattr(config, "hidden_size", 4096)
        if self.device.type != "cpu":
            return self.tokens_a_batch
        return int(np.clip(_STATES_A_BATCH // states, self.tokens_a_batch, 6 * self.tokens_a_batch))

    def cost(self, encoded: Encoded) -> int:
        """The number of tokens that `forward` computes for this prompt."""
        return len(encoded.ids) - self.shared_prefix_length([encoded])

    def rows_a_batch(self, encoded: Encoded) -> int:
        return max(1, self.tokens_a_batch // self.cost(encoded))

    def shared_prefix_length(self, batch: Sequence[Encoded]) -> int:
        """How many leading tokens `forward` takes from the shared prefix instead of computing them."""
        prefix = self._prefix if self.share_prefix else []
        shares = (e.start > len(prefix) and e.ids[: len(prefix)] == prefix and not self.is_long(e) for e in batch)
        return len(prefix) if all(shares) else 0

    def is_long(self, encoded: Encoded) -> bool:
        """Whether the model encodes this prompt's positions unlike a short one's, so that they can share no pass."""
        return len(encoded.ids) > self._longest_short

    def _filler_id(self, batch: Sequence[Encoded]) -> int:
        return self.prompter.filler_id

    def token_ids(self, batch: Sequence[Encoded]) -> tuple[Tensor, Tensor]:
        """Right-padded ids without the shared prefix, and their lengths."""
        shared = self.shared_prefix_length(batch)
        rows = [torch.tensor(one.ids[shared:]) for one in batch]
        padded = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=self._filler_id(batch))
        return padded.to(self.device), torch.tensor([len(row) for row in rows], device=self.device)

    def embed(self, batch: Sequence[Encoded]) -> Tensor:
        with torch.no_grad():
            return self.lookup(self.token_ids(batch)[0])

    def forward(
        self, batch: Sequence[Encoded], embeddings: Tensor | None = None, prefix: PrefixState | None = None
    ) -> Tensor:
        """The values (batch, values), from `embeddings` in place of the tokens' own if they are given."""
        if embeddings is None and len({len(one.ids) for one in batch}) > 1 and not self._pads:
            rows = [self.forward([one], prefix=prefix)[0] for one in batch]
            return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
        arguments, lengths = self._arguments(batch, prefix)
        if embeddings is None:
            return self._read(batch, arguments, lengths)
        if self._quantised and embeddings.requires_grad:
            raise no_gradient(self._quantised)
        with self._swapped(embeddings):
            return self._read(batch, arguments, lengths)

    def _swapped(self, embeddings: Tensor) -> AbstractContextManager[None]:
        """Swapping the lookup's output leaves the ids to the model, which needs them for positions and pooling."""
        return swapped_embeddings(self.model, embeddings)

    def _arguments(self, batch: Sequence[Encoded], prefix: PrefixState | None = None) -> tuple[Arguments, Tensor]:
        (ids, lengths), shared = self.token_ids(batch), self.shared_prefix_length(batch)
        mask = torch.arange(shared + ids.shape[1], device=self.device) < (shared + lengths)[:, None]
        for row, one in enumerate(batch):
            if one.masked:
                mask[row, list(one.masked)] = False
        arguments: Arguments = {"input_ids": ids, "attention_mask": mask.long()}
        if any(one.segments for one in batch):
            rows = [torch.tensor(one.segments or [0] * len(one.ids)) for one in batch]
            arguments["token_type_ids"] = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True).to(self.device)
        if self._has_cache:
            arguments["use_cache"] = bool(shared)
        if shared:
            arguments |= self._cache(prefix or self.prefix_state(self.dtype), len(batch))
        return arguments, lengths

    def _cache(self, prefix: PrefixState, rows: int) -> Arguments:
        cache = DynamicCache()
        for layer, pair in enumerate(prefix):
            cache.update(*(part.expand(rows, *part.shape[1:]) for part in pair), layer)
        return {self._cache_keyword: cache}

    def prefix_state(self, dtype: torch.dtype) -> PrefixState:
        if dtype not in self._prefix_states:
            with torch.no_grad(), ComputeIn(dtype, self.dtype):
                self._prefix_states[dtype] = self.compute_prefix(self._prefix)
        return self._prefix_states[dtype]

    def compute_prefix(self, prefix: Sequence[int]) -> PrefixState:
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
        """A decoder's logits (rows, steps, tokens). Its output layer computes no others; any later scaling runs."""
        head = self.model.get_output_embeddings()
        whole, calls = head.forward, []
        own_rows = (torch.arange(len(positions), device=positions.device) if rows is None else rows)[:, None]

        def forward(hidden: Tensor) -> Tensor:
            calls.append(hidden.shape)
            states = hidden[own_rows, positions]
            if token_ids is None:
                return whole(states)
            if type(head) is not torch.nn.Linear:
                return whole(states)[..., token_ids]
            # The margin is a small difference of large logits, so this last sum gets double precision.
            bias = None if head.bias is None else head.bias[token_ids].double()
            return functional.linear(states.double(), head.weight[token_ids].double(), bias)

        if self._quantised:
            logits = self.model(**arguments, return_dict=True).logits[own_rows, positions]
            return logits if token_ids is None else logits[..., token_ids]
        with replaced(head, "forward", forward), only_where_read(without_adapter(self.model), own_rows, positions):
            logits = self.model(**arguments, return_dict=True).logits
        if len(calls) != 1:
            raise AttriflowError(
                "This model does not compute its logits with its own output layer, so we cannot read them."
            )
        return logits

    @cached_property
    def _prefix(self) -> list[int]:
        """The shared prefix, if this model gives the same logits from its cache. Recurrent ones do not."""
        prefix, probe = self.prompter.prefix, [self.probe(PROBE)]
        vars(self)["_prefix"] = []
        if not prefix or not self._pads:
            return []
        with torch.no_grad(), evaluating(self.model):
            plain = self.forward(probe)
            vars(self)["_prefix"] = prefix
            return prefix if self._agrees(lambda: self.forward(probe), plain) else []

    @cached_property
    def _pads(self) -> bool:
        """Whether padding changes nothing. It does in models that read the last position, or that convolve."""
        if self.is_prompted and not self._is_hooked:
            return True
        vars(self)["_pads"] = True
        short, long = self.probe("Few"), self.probe(f"{PROBE} {PROBE} {PROBE}")
        with torch.no_grad(), evaluating(self.model), replaced(self, "share_prefix", False):
            return self._agrees(lambda: self.forward([short, long])[:1], self.forward([short]))

    def _agrees(self, shortcut: Callable[[], Tensor], plain: Tensor) -> bool:
        try:
            found = shortcut()
        except torch.OutOfMemoryError:
            raise
        except Exception:
            return False
        noise = max(1e-4, 8 * torch.finfo(self.dtype).eps) * max(1.0, float(plain.abs().max()))
        return float((plain - found).abs().max()) <= noise


def _longest_short(config: "PreTrainedConfig") -> float:
    """LongRoPE switches its frequencies by the length of the whole pass."""
    rope = getattr(config, "rope_parameters", None) or {}
    kinds = [own for own in (rope, *rope.values()) if isinstance(own, dict) and own.get("rope_type") == "longrope"]
    name = "original_max_position_embeddings"
    return min((own.get(name) or getattr(config, name) for own in kinds), default=np.inf)


def without_adapter(model: "PreTrainedModel") -> "PreTrainedModel":
    """The network inside a PEFT model. Asking for the method saves importing PEFT, which takes seconds."""
    return getattr(model, "get_base_model", lambda: model)()
