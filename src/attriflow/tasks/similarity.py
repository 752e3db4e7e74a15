"""The task of comparing two texts by the cosine of their embeddings, as a retriever ranks a passage for a query."""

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
from attriflow.methods.examples import Example, ScoredUnits, TextExample
from attriflow.methods.inside import Inside
from attriflow.models.inputs.encoded import Encoded, FieldTokens
from attriflow.models.inputs.prompting import Prompter
from attriflow.models.loading.checkpoints import Checkpoint, is_decoder
from attriflow.models.loading.hub import locate
from attriflow.models.loading.pooling import MODULES, Pooling, has_pooling, read_pooling
from attriflow.models.loading.pretrained import context_length
from attriflow.models.loading.task_detection import reads_sound_or_pictures, refuse_another_task
from attriflow.models.running.embeddings import swapped_first_lookup
from attriflow.models.running.objectives import SumObjective
from attriflow.models.running.runtime import replaced
from attriflow.models.running.text_model import Arguments, TextModel, without_adapter
from attriflow.tasks.protocol import LoadOptions, Prediction
from attriflow.tasks.text_task import TextTask

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase


class SentenceEncoder(TextModel):
    """A model that embeds two texts, and gives the cosine between them. Only its attribute `model` is public.

    Methods see a pair of texts as one row of tokens, whose `segments` say which text each token belongs to. The network
    itself reads the two texts as two rows.
    """

    kind = SIMILARITY
    objective = SumObjective()

    def __init__(self, model: "PreTrainedModel", tokenizer: "PreTrainedTokenizerBase", pooling: Pooling) -> None:
        limit = context_length(model, tokenizer, pooling.max_tokens)
        if pooling.lower_case:
            tokenizer = _lower_casing(tokenizer)
        super().__init__(model, Prompter(tokenizer, None, False, limit, has_head=True), is_prompted=False)
        self._text_prompter = Prompter(tokenizer, pooling.prefix + "{text}", False, limit, has_head=True)
        self._pooling = replace(pooling, after=pooling.after.to(self.device, self.dtype))
        self._embeddings: Tensor | None = None

    @property
    def lookup(self) -> torch.nn.Module:
        """The layer that turns token ids into embeddings. For T5 it is the encoder's layer, not the shared one."""
        stack = getattr(without_adapter(self.model), "encoder", None)
        return (stack if isinstance(stack, transformers.PreTrainedModel) else self.model).get_input_embeddings()

    def fitted(self, raw_input: object, place: str) -> Input:
        source = super().fitted(raw_input, place)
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
        # sentence-transformers cuts a long text after a token, even within a word.
        first, second = (self._text_prompter.encode(text, within_words=True) for text in parts.texts)
        fields = [first.fields[0], FieldTokens(len(first.ids) + second.start, second.fields[0].offsets)]
        segments = [0] * len(first.ids) + [1] * len(second.ids)
        cut_parts = parts.cut_to((first.text, second.text))
        return Encoded(cut_parts, first.ids + second.ids, fields, segments, first.words_cut + second.words_cut)

    def _swapped(self, embeddings: Tensor) -> AbstractContextManager[None]:
        return replaced(self, "_embeddings", embeddings)

    def _read(self, batch: Sequence[Encoded], arguments: Arguments, lengths: Tensor) -> Tensor:
        """Split each row into its two texts, embed both, and return their cosine: (pairs, 1)."""
        second_lengths = cast(Tensor, arguments.pop("token_type_ids")).sum(1)
        first_lengths = lengths - second_lengths
        # Text 2n is the first of pair n, and text 2n + 1 its second.
        starts = torch.stack([torch.zeros_like(second_lengths), first_lengths], 1).reshape(-1, 1)
        sizes = torch.stack([first_lengths, second_lengths], 1).reshape(-1, 1)
        steps = torch.arange(int(sizes.max()), device=self.device)
        mask = steps < sizes
        # For each token of each text, its row and its column in the batch of pairs.
        index = (torch.arange(len(mask), device=self.device)[:, None] // 2, (starts + steps) * mask)
        ids = cast(Tensor, arguments["input_ids"])[index].masked_fill(~mask, self.prompter.filler_id)
        with nullcontext() if self._embeddings is None else swapped_first_lookup(self.lookup, self._embeddings[index]):
            states = self.model(**arguments | {"input_ids": ids, "attention_mask": mask.long()}, return_dict=True)
        if "last_hidden_state" not in states:
            raise AttriflowError(
                f"A {type(self.model).__name__} gives no states of its tokens. Choose a sentence-transformers encoder."
            )
        vectors = functional.normalize(self._pooling(states.last_hidden_state, mask), dim=-1)
        return (vectors[0::2] * vectors[1::2]).sum(-1, keepdim=True)


class PairExample(TextExample):
    """A pair of texts, whose cosine is explained."""

    label = "cosine"

    def one_for_each_field(self) -> list[Example]:
        """Return two examples of this pair, each of which scores one text's words and holds the other text fixed.

        The list is empty if one text is fixed already. Scoring both texts at once would mislead: a baseline that erases
        both has a cosine of 1, so the words of a good match would score below 0.
        """
        if self.fixed:
            return []
        parts = self.encoded.parts
        return [
            PairExample(self.clf, parts, 0, self.batch_size, ScoredUnits(self._unit, [name])) for name in parts.names
        ]

    def measure(self, inputs: Sequence[Input]) -> tuple[np.ndarray, np.ndarray]:
        distinct = list(dict.fromkeys(inputs))
        values = self.clf.run([self.clf.encode(pair) for pair in distinct], self.batch_size)
        cosines = dict(zip(distinct, values, strict=True))
        return np.array([cosines[pair][0] for pair in inputs]), np.full(len(inputs), np.nan)

    def inside(self) -> Inside:
        raise UnsupportedError("The two texts of a similarity never attend to each other. Use another method for it.")


class Similarity(TextTask[SentenceEncoder]):
    """Loads sentence encoders with their pooling, and builds their examples."""

    kind = SIMILARITY

    def build(self, checkpoint: Checkpoint, options: LoadOptions) -> SentenceEncoder:
        config = checkpoint.config(options.get("layers"))
        architecture = (config.architectures or [""])[0]
        is_two_towers = getattr(config, "vision_config", None) and not is_decoder(config)
        if is_two_towers or reads_sound_or_pictures(config) or "SequenceClassification" in architecture:
            refuse_another_task(checkpoint, SIMILARITY)
        tokenizer = checkpoint.tokenizer()
        # Of T5 and its like, sentence-transformers runs only the encoder.
        runs_encoder_only = config.is_encoder_decoder or "T5" in architecture
        loader = transformers.AutoModelForTextEncoding if runs_encoder_only else transformers.AutoModel
        network = checkpoint.network(
            loader,
            config,
            len(tokenizer),
            has_head=False,
            device=options.get("device"),
            dtype=options.get("dtype"),
            unused="pooler",
        )
        return SentenceEncoder(network, tokenizer, _pooling(checkpoint.folder_with(MODULES), checkpoint.name, network))

    def wrap(
        self, network: "PreTrainedModel", tokenizer: "PreTrainedTokenizerBase", options: LoadOptions
    ) -> SentenceEncoder:
        inner = without_adapter(network)
        if inner.base_model is not inner and not type(inner).__name__.endswith("EncoderModel"):
            raise AttriflowError(
                f"A {type(inner).__name__} has a head. Give its `base_model`, or load it with AutoModel."
            )
        folder = None
        if inner.name_or_path:
            with suppress(AttriflowError):
                folder = locate(inner.name_or_path)
        return SentenceEncoder(
            network, tokenizer, _pooling(folder, inner.name_or_path or type(inner).__name__, network)
        )

    def example(
        self,
        model: SentenceEncoder,
        source: object,
        prediction: Prediction,
        scored: ScoredUnits,
        batch_size: int | None = None,
    ) -> PairExample:
        return PairExample(model, cast(Input, source), 0, batch_size, scored)


TASK = Similarity()


def _lower_casing(tokenizer: "PreTrainedTokenizerBase") -> "PreTrainedTokenizerBase":
    """Return a copy of the tokenizer that puts each text in lower case first."""
    lower_casing = copy.deepcopy(tokenizer)
    backend = lower_casing.backend_tokenizer
    existing = [] if backend.normalizer is None else [backend.normalizer]
    backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), *existing])
    return lower_casing


def _pooling(folder: Path | None, name: str, network: "PreTrainedModel") -> Pooling:
    """Read how the model pools its tokens' states from sentence-transformers' files, or use that library's default."""
    if folder and has_pooling(folder):
        return read_pooling(folder, name)
    reads_last = is_decoder(network.config) and (network.config.architectures or [""])[0].endswith("ForCausalLM")
    embedding = "its last token's state" if reads_last else "the mean of its tokens' states"
    message = f"'{name}' has no modules.json that says how it is pooled, so a text's embedding is {embedding}."
    warnings.warn(message, AttriflowWarning, stacklevel=2)
    return Pooling(["lasttoken" if reads_last else "mean"])
