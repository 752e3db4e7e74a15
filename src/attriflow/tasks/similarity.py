"""The similarity of two texts: the cosine of their embeddings, as a retriever ranks a passage for a query."""

import copy
import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np
import torch
import transformers
from tokenizers import normalizers
from torch import Tensor
from torch.nn import functional

from attriflow.data.text.parts import PAIR, Input, Parts
from attriflow.declarations.task import SIMILARITY
from attriflow.errors import AttriflowError, AttriflowWarning, UnsupportedError
from attriflow.methods.examples import Example, Ranked, TextExample
from attriflow.methods.inside import Inside
from attriflow.models.inputs.encoded import Encoded, FieldTokens
from attriflow.models.inputs.prompting import Prompter
from attriflow.models.loading.checkpoints import Checkpoint, is_decoder
from attriflow.models.loading.hub import locate
from attriflow.models.loading.own_task import reads_sound_or_pictures, refuse_another_task
from attriflow.models.loading.pooling import MODULES, Pooling, has_pooling, read_pooling
from attriflow.models.loading.pretrained import context_length
from attriflow.models.running.embeddings import swapped_first_lookup
from attriflow.models.running.objectives import SumObjective
from attriflow.models.running.runtime import replaced
from attriflow.models.running.text_model import Arguments, TextModel, without_adapter
from attriflow.tasks.protocol import Loading, Prediction
from attriflow.tasks.text_task import TextTask

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase


class Encoder(TextModel):
    """Public: `model`. To methods, a pair is one row of tokens, whose `segments` say which text each belongs to.

    The network reads the two texts as two rows.
    """

    kind, objective = SIMILARITY, SumObjective()

    def __init__(self, model: "PreTrainedModel", tokenizer: "PreTrainedTokenizerBase", pooling: Pooling) -> None:
        limit = context_length(model, tokenizer, pooling.max_tokens)
        tokenizer = _lowering(tokenizer) if pooling.lower_case else tokenizer
        super().__init__(model, Prompter(tokenizer, None, False, limit, has_head=True), is_prompted=False)
        self._one_text = Prompter(tokenizer, pooling.prefix + "{text}", False, limit, has_head=True)
        self._pooling = replace(pooling, after=pooling.after.to(self.device, self.dtype))
        self._embeddings: Tensor | None = None

    @property
    def lookup(self) -> torch.nn.Module:
        """T5's encoder has a layer of its own on the shared table."""
        stack = getattr(without_adapter(self.model), "encoder", None)
        return (stack if isinstance(stack, transformers.PreTrainedModel) else self.model).get_input_embeddings()

    def fitted(self, given: object, place: str) -> Input:
        source = super().fitted(given, place)
        if not isinstance(source, Parts) or source.kind != "pair":
            raise AttriflowError(f"{place}: a similarity needs two texts. Give a pair, as in (query, passage).")
        return source

    def probe(self, text: str) -> Encoded:
        return self.encode(Parts("pair", PAIR, (text, text)))

    def settle_shortcuts(self) -> bool:
        if not self._pads and not self._quantised:
            raise UnsupportedError(
                "Padding changes this model's states, and we pad a pair's shorter text. Use another."
            )
        return False

    def encode(self, source: Input) -> Encoded:
        parts = cast(Parts, source)
        # The library cuts a long text after a token, even within a word.
        first, second = (self._one_text.encode(text, within_words=True) for text in parts.texts)
        fields = [first.fields[0], FieldTokens(len(first.ids) + second.start, second.fields[0].offsets)]
        segments = [0] * len(first.ids) + [1] * len(second.ids)
        read = parts.cut_to((first.text, second.text))
        return Encoded(read, first.ids + second.ids, fields, segments, first.words_cut + second.words_cut)

    def _swapped(self, embeddings: Tensor) -> AbstractContextManager[None]:
        return replaced(self, "_embeddings", embeddings)

    def _read(self, batch: Sequence[Encoded], arguments: Arguments, lengths: Tensor) -> Tensor:
        second = cast(Tensor, arguments.pop("token_type_ids")).sum(1)
        # Text 2n is the first of pair n, and text 2n + 1 its second.
        starts = torch.stack([torch.zeros_like(second), lengths - second], 1).reshape(-1, 1)
        sizes = torch.stack([lengths - second, second], 1).reshape(-1, 1)
        steps = torch.arange(int(sizes.max()), device=self.device)
        mask = steps < sizes
        places = (torch.arange(len(mask), device=self.device)[:, None] // 2, (starts + steps) * mask)
        ids = cast(Tensor, arguments["input_ids"])[places].masked_fill(~mask, self.prompter.filler_id)
        with nullcontext() if self._embeddings is None else swapped_first_lookup(self.lookup, self._embeddings[places]):
            states = self.model(**arguments | {"input_ids": ids, "attention_mask": mask.long()}, return_dict=True)
        if "last_hidden_state" not in states:
            raise AttriflowError(
                f"A {type(self.model).__name__} gives no states of its tokens. Choose a sentence-transformers encoder."
            )
        vectors = functional.normalize(self._pooling(states.last_hidden_state, mask), dim=-1)
        return (vectors[0::2] * vectors[1::2]).sum(-1, keepdim=True)


class PairExample(TextExample):
    label = "cosine"

    def sides(self) -> list[Example]:
        """Two blank texts have a cosine of 1, so against them the words of a good match would score below 0."""
        if self.fixed:
            return []
        one_each = (Ranked(self._unit, [name]) for name in self.encoded.parts.names)
        return [PairExample(self.clf, self.encoded.parts, 0, self.batch_size, ranked) for ranked in one_each]

    def measure(self, inputs: Sequence[Input]) -> tuple[np.ndarray, np.ndarray]:
        distinct = list(dict.fromkeys(inputs))
        values = self.clf.run([self.clf.encode(one) for one in distinct], self.batch_size)
        cosines = dict(zip(distinct, values, strict=True))
        return np.array([cosines[one][0] for one in inputs]), np.full(len(inputs), np.nan)

    def inside(self) -> Inside:
        raise UnsupportedError("The two texts of a similarity never attend to each other. Use another method for it.")


class Similarity(TextTask[Encoder]):
    kind = SIMILARITY

    def build(self, checkpoint: Checkpoint, options: Loading) -> Encoder:
        config = checkpoint.config(options.layers)
        is_two_towers = getattr(config, "vision_config", None) and not is_decoder(config)
        if (
            is_two_towers
            or reads_sound_or_pictures(config)
            or "SequenceClassification" in (config.architectures or [""])[0]
        ):
            refuse_another_task(checkpoint, SIMILARITY)
        tokenizer = checkpoint.tokenizer()
        # Of T5 and its like, sentence-transformers runs only the encoder.
        has_own = config.is_encoder_decoder or "T5" in (config.architectures or [""])[0]
        loader = transformers.AutoModelForTextEncoding if has_own else transformers.AutoModel
        network = checkpoint.network(
            loader, config, len(tokenizer), has_head=False, device=options.device, dtype=options.dtype, unused="pooler"
        )
        return Encoder(network, tokenizer, _pooling(checkpoint.folder_with(MODULES), checkpoint.name, network))

    def wrap(self, network: "PreTrainedModel", tokenizer: "PreTrainedTokenizerBase", options: Loading) -> Encoder:
        inner, folder = without_adapter(network), None
        if inner.base_model is not inner and not type(inner).__name__.endswith("EncoderModel"):
            raise AttriflowError(
                f"A {type(inner).__name__} has a head. Give its `base_model`, or load it with AutoModel."
            )
        with suppress(AttriflowError):
            folder = locate(inner.name_or_path) if inner.name_or_path else None
        return Encoder(network, tokenizer, _pooling(folder, inner.name_or_path or type(inner).__name__, network))

    def example(
        self, model: Encoder, source: object, prediction: Prediction, ranked: Ranked, batch_size: int | None = None
    ) -> PairExample:
        return PairExample(model, cast(Input, source), 0, batch_size, ranked)


TASK = Similarity()


def _lowering(tokenizer: "PreTrainedTokenizerBase") -> "PreTrainedTokenizerBase":
    """A copy that puts each text in lower case first."""
    lowering = copy.deepcopy(tokenizer)
    backend = lowering.backend_tokenizer
    own = [] if backend.normalizer is None else [backend.normalizer]
    backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), *own])
    return lowering


def _pooling(folder: Path | None, name: str, network: "PreTrainedModel") -> Pooling:
    """Without the library's files, its defaults hold."""
    if folder and has_pooling(folder):
        return read_pooling(folder, name)
    reads_last = is_decoder(network.config) and (network.config.architectures or [""])[0].endswith("ForCausalLM")
    how = "its last token's state" if reads_last else "the mean of its tokens' states"
    message = f"'{name}' has no modules.json that says how it is pooled, so a text's embedding is {how}."
    warnings.warn(message, AttriflowWarning, stacklevel=2)
    return Pooling(["lasttoken" if reads_last else "mean"])
