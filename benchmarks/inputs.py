"""The benchmarks' models and inputs, and the plain PyTorch passes that attriflow is timed against."""

import os
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

import attriflow
from attriflow import Explanation
from attriflow.data.config import Dataset
from attriflow.data.readers.images import load_picture
from attriflow.data.records import Corpus, Record
from attriflow.data.sources import photos, vader
from attriflow.data.splits import draw_split
from attriflow.models.running.language_model import LanguageModel
from attriflow.models.running.text_classifier import TextClassifier
from attriflow.models.running.text_model import TextModel

SMOLLM2 = os.environ.get("ATTRIFLOW_BENCH_MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")
"""The id of the benchmarks' language model, or a folder that holds it.

It comes from an environment variable because, unlike a flag, that reaches the other libraries' processes too.
"""
LARGE_SMOLLM2 = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
"""The model that stands in for those of the papers, which have 3 to 7 billion parameters in bfloat16."""


@cache
def _corpus() -> Corpus:
    with tempfile.TemporaryDirectory() as folder:
        vader.download(Path(folder), Dataset(source="vader_amazon"))
        return vader.read(Path(folder), Dataset(source="vader_amazon"))


def sentences(count: int, split: str = "test", words: tuple[int, int] = (6, 16)) -> list[Record]:
    """Draw sentences from Amazon reviews. `words` gives their least and greatest number of words."""
    settings = Dataset(source="vader_amazon", min_words=words[0], max_words=words[1], **{split: count})
    return draw_split(_corpus(), settings, split)[0]


def pictures(count: int) -> list[Image.Image]:
    """Load the first few of scikit-image's sample photos."""
    records = photos.read(Path(), Dataset(source="skimage")).records[:count]
    return [load_picture(record.image, record.id) for record in records]


def smollm2(has_prefix: bool = True, dtype: str = "float32", model_id: str = SMOLLM2) -> TextClassifier:
    """Load SmolLM2 as a sentiment classifier.

    With `has_prefix`, the chat template and the prompt's first word come before the text. Otherwise nothing does.
    """
    prompt = "Review: {text}\nSentiment:" if has_prefix else "{text}\nSentiment:"
    labels = ["negative", "positive"]
    return attriflow.load_text_classifier(
        model_id, prompt=prompt, labels=labels, chat_template=has_prefix, device="cpu", dtype=dtype
    )


def smollm2_generating() -> LanguageModel:
    """Load SmolLM2 as a language model that answers a question about a context."""
    prompt = "Context: {context}\nQuestion: {question}\nAnswer:"
    return attriflow.load_language_model(SMOLLM2, prompt=prompt, device="cpu")


def _review_tokens(model: TextModel) -> list[int]:
    reviews = " ".join(record.text or "" for record in sentences(300, "train"))
    return model.prompter.tokenizer.encode(reviews, add_special_tokens=False)


def question_after(lm: LanguageModel, tokens: int) -> dict[str, str]:
    """Return an input with a question and a context, which is `tokens` tokens of reviews."""
    context = lm.prompter.tokenizer.decode(_review_tokens(lm)[:tokens])
    return {"context": context, "question": "What do the buyers complain about?"}


def texts_of_length(clf: TextClassifier, tokens: int, count: int) -> list[str]:
    """Return `count` stretches of reviews, each of which makes a whole prompt of about `tokens` tokens."""
    ids = _review_tokens(clf)
    size = tokens - len(clf.probe("").ids)
    return [clf.prompter.tokenizer.decode(ids[n * size : (n + 1) * size]).strip() for n in range(count)]


def plain_batch(clf: TextClassifier, texts: list[str]) -> dict[str, Tensor]:
    """Batch the texts' whole prompts with padding on the left, as transformers' own examples do."""
    rows = [clf.prompter.encode(text).ids for text in texts]
    batch = clf.prompter.tokenizer.pad({"input_ids": rows}, padding_side="left", return_tensors="pt")
    return {**batch, "position_ids": (batch["attention_mask"].cumsum(1) - 1).clamp(min=0)}


def plain_margin(clf: TextClassifier, **batch: Tensor) -> Tensor:
    """Call the model directly, and return the logit of the second label minus that of the first, for each text."""
    logits = clf.model(**batch, logits_to_keep=1, use_cache=False).logits[:, -1, clf.label_ids]
    return logits[:, 1] - logits[:, 0]


def plain_forward(clf: TextClassifier, texts: list[str]) -> Tensor:
    """Return the texts' margins from one batched forward pass."""
    with torch.no_grad():
        return plain_margin(clf, **plain_batch(clf, texts))


def plain_gradient(clf: TextClassifier, texts: list[str]) -> tuple[Tensor, Tensor]:
    """Return the texts' margins and each token's gradient times embedding, from one batched backward pass."""
    batch = plain_batch(clf, texts)
    embeddings = clf.model.get_input_embeddings()(batch.pop("input_ids")).requires_grad_()
    margins = plain_margin(clf, inputs_embeds=embeddings, **batch)
    (gradient,) = torch.autograd.grad(margins.sum(), embeddings)
    return margins.detach(), (gradient * embeddings.detach()).sum(-1)


def same_outputs(explanations: list[Explanation], outputs: Sequence[float] | Tensor, tolerance: float = 2e-3) -> str:
    """Assert that the explanations are of these outputs, and return a remark for the table."""
    np.testing.assert_allclose([explanation.output for explanation in explanations], outputs, atol=tolerance)
    return "equal outputs"


def same_scores(ours: list[Explanation], theirs: list[np.ndarray]) -> str:
    """Assert that our scores equal theirs to a thousandth of the largest score, and return a remark for the table."""
    pairs = zip(ours, theirs, strict=True)
    gap = np.max(
        [np.abs(explanation.scores - expected).max() / np.abs(expected).max() for explanation, expected in pairs]
    )
    assert gap < 1e-3, f"the scores differ by {gap:.1g} of the largest"
    return f"scores equal to {gap:.0e} of the largest"
