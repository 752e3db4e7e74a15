"""Times `attriflow.evaluate` against a plain loop over transformers that computes the same values."""

import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
import transformers
from torch import Tensor

import attriflow
from attriflow.data.text.words import word_spans
from attriflow.evaluation.result import EvaluationResult
from attriflow.models.running.text_classifier import TextClassifier
from attriflow.seeding import derive_rng
from benchmarks.inputs import SMOLLM2, sentences, smollm2
from benchmarks.timing import Pair

_DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
_PATH_STEPS = 10
_METHODS = [
    *("gradient_x_input", "gradient_norm", "attention", "occlusion"),
    {"method": "integrated_gradients", "options": {"steps": _PATH_STEPS}},
]
_Values = dict[tuple[str, str, str], float]
"""The value of each (method, example id, metric)."""


@dataclass
class _PlainLoop:
    """What a careful user would write. It batches all the passes of one text, and runs no perturbed text twice."""

    model: transformers.PreTrainedModel
    tokenizer: transformers.PreTrainedTokenizerBase
    prompt: Callable[[str], str]
    label_ids: list[int] | None
    """The tokens with which a decoder answers. None for a model with a classification head."""

    def forward(self, **batch: Tensor | bool) -> tuple[Tensor, tuple[Tensor, ...] | None]:
        """Return the classes' logits, and the attention weights if they were asked for."""
        if self.label_ids is None:
            output = self.model(**batch)
            return output.logits, output.attentions
        output = self.model(**batch, logits_to_keep=1, use_cache=False)
        return output.logits[:, -1, self.label_ids], output.attentions

    def logits(self, texts: list[str]) -> Tensor:
        is_decoder = self.label_ids is not None
        batch = self.tokenizer(
            list(map(self.prompt, texts)),
            padding=True,
            padding_side="left" if is_decoder else "right",
            return_token_type_ids=False,
            return_tensors="pt",
        )
        if is_decoder:
            batch["position_ids"] = (batch["attention_mask"].cumsum(1) - 1).clamp(min=0)
        with torch.no_grad():
            return self.forward(**batch)[0]

    def scores(self, text: str) -> tuple[int, dict[str, np.ndarray]]:
        """Return the predicted class, and each method's score for each word."""
        words, prompt = text.split(), self.prompt(text)
        encoded = self.tokenizer(prompt, return_offsets_mapping=True, return_tensors="pt")
        starts, ends = (encoded["offset_mapping"][0].numpy() - prompt.index(text)).T
        # (words, tokens). A token that is only a space belongs to the next word, and a special token to none.
        in_word = np.array([(starts < end) & (ends >= start) for start, end in word_spans(text)]) & (starts < ends)
        embeddings = self.model.get_input_embeddings()(encoded["input_ids"]).requires_grad_()
        logits, attentions = self.forward(inputs_embeds=embeddings, output_attentions=True)
        assert attentions is not None
        target = int(logits.argmax())
        margin = torch.tensor([-1.0, 1.0] if target else [1.0, -1.0])
        (gradient,) = torch.autograd.grad(logits @ margin, embeddings)
        embeddings = embeddings.detach()
        points, weights = (torch.tensor(part / 2).float() for part in np.polynomial.legendre.leggauss(_PATH_STEPS))
        scales = torch.where(torch.tensor(in_word.any(0)), points[:, None] + 0.5, 1)
        path = (scales[..., None] * embeddings).requires_grad_()
        (path_gradients,) = torch.autograd.grad(self.forward(inputs_embeds=path)[0] @ margin @ weights, path)
        attention = torch.stack(attentions).detach().mean((0, 1, 2))[0 if self.label_ids is None else -1]
        without_each = self.logits([" ".join(words[:n] + words[n + 1 :]) for n in range(len(words))])
        return target, {
            "gradient_x_input": in_word @ (gradient * embeddings).sum(-1)[0].numpy(),
            "gradient_norm": (in_word * gradient.abs().sum(-1).numpy()).max(1),
            "attention": in_word @ attention.numpy(),
            "occlusion": ((logits.detach() - without_each) @ margin).numpy(),
            "integrated_gradients": in_word @ (path_gradients.sum(0) * embeddings[0]).sum(-1).numpy(),
            "random": derive_rng(0, "random", text).random(len(words)),
            "word_length": np.array(list(map(len, words)), float),
        }

    def values(self, texts: list[str]) -> _Values:
        values = {}
        for number, text in enumerate(texts, 1):
            words = text.split()
            target, by_method = self.scores(text)
            sizes = [max(1, int(share * len(words) + 0.5)) for share in (0.1, 0.2, 0.5)]
            ties = derive_rng(0, "ties", str(number)).random(len(words))
            kept = {}
            for method, scores in by_method.items():
                order = np.lexsort((ties, -scores))
                kept[method, "comprehensiveness"] = [order[size:] for size in sizes]
                kept[method, "sufficiency"] = [order[:size] for size in sizes]
                kept |= {(method, f"confidence_drop_at_{k}"): [order[k:]] for k in (3, 5)}
            perturbed = {key: [" ".join(words[n] for n in sorted(rest)) for rest in kept[key]] for key in kept}
            distinct = list({text, *(changed for group in perturbed.values() for changed in group)})
            probability = dict(zip(distinct, self.logits(distinct).softmax(1)[:, target].tolist(), strict=True))
            for (method, metric), group in perturbed.items():
                values[method, str(number), metric] = probability[text] - np.mean([probability[t] for t in group])
        return values


def _plain_loop(model_id: str, clf: TextClassifier) -> _PlainLoop:
    tokenizer = transformers.AutoTokenizer.from_pretrained(model_id)
    loader = transformers.AutoModelForCausalLM if clf.label_ids else transformers.AutoModelForSequenceClassification
    model = loader.from_pretrained(model_id, dtype=torch.float32, attn_implementation="eager").requires_grad_(False)

    def prompt(text: str) -> str:
        if not clf.label_ids:
            return text
        chat = [{"role": "user", "content": f"Review: {text}\nSentiment:"}]
        return str(tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True))

    return _PlainLoop(model, tokenizer, prompt, clf.label_ids)


def _evaluate(clf: TextClassifier, texts: list[str]) -> EvaluationResult:
    """Judge the methods, and compute all that a notebook would show."""
    with warnings.catch_warnings(action="ignore"):
        result = attriflow.evaluate(clf, texts, methods=_METHODS, metrics=["faithfulness"])
    repr(result)
    return result


def _same_values(result: EvaluationResult, expected: _Values) -> str:
    """Rounding may swap two words with nearly equal scores, so a hundredth of the values may differ."""
    values = result.metrics.set_index(["method", "example_id", "metric"])["value"]
    is_equal = np.abs(values[list(expected)].to_numpy() - list(expected.values())) < 1e-3
    assert is_equal.mean() >= 0.99, values[list(expected)][~is_equal]
    return f"{is_equal.sum():,} of {len(is_equal):,} values equal to 0.001"


def _texts(count: int) -> list[str]:
    return [" ".join((record.text or "").split()) for record in sentences(count, "train")]


def pairs(count: int = 50) -> Iterator[Pair]:
    """Judge five methods and the two controls by faithfulness, on a decoder with a prompt and on an encoder."""
    texts = _texts(count)
    for name, model_id, clf in (
        ("SmolLM2", SMOLLM2, smollm2()),
        ("DistilBERT", _DISTILBERT, attriflow.load_text_classifier(_DISTILBERT, device="cpu")),
    ):
        ours, loop = partial(_evaluate, clf, texts), _plain_loop(model_id, clf)
        _evaluate(clf, texts[:2]), loop.values(texts[:2])  # Warm both up.
        work = f"`evaluate`, five methods, {count} texts, {name}"
        yield Pair(work, "a plain loop", ours, partial(loop.values, texts), _same_values, 0.5, is_long=True)


def with_texts(counts: tuple[int, ...] = (50, 150, 500)) -> Iterator[str]:
    """Yield a table of the time that `evaluate` takes on more and more texts."""
    clf, texts = attriflow.load_text_classifier(_DISTILBERT, device="cpu"), _texts(max(counts))
    _evaluate(clf, texts[:2])
    yield "| Texts through `evaluate`, DistilBERT | Seconds | Seconds for each |\n| --- | --- | --- |"
    for count in counts:
        started = time.perf_counter()
        _evaluate(clf, texts[:count])
        seconds = time.perf_counter() - started
        yield f"| {count} | {seconds:.1f} | {seconds / count:.2f} |"
