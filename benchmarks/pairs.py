"""Each piece of work beside its peer, on the same inputs and threads."""

import io
import tempfile
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

import attriflow
from attriflow import Explanation
from attriflow.data.config import Dataset
from attriflow.data.records import Record
from attriflow.data.sources import photos, vader
from attriflow.data.splits import draw_split
from attriflow.methods.examples import ImageExample, TextExample
from attriflow.metrics import quantus_metrics, removal_error
from attriflow.metrics.cases import Case, Context
from attriflow.metrics.registry import Evaluation
from attriflow.models import lora
from attriflow.models.config import Finetune
from attriflow.seeding import seeded_globals
from benchmarks.timing import Pair, peak_tensor_bytes


@cache
def _corpus() -> Any:
    with tempfile.TemporaryDirectory() as folder:
        vader.download(Path(folder), Dataset(source="vader_amazon"))
        return vader.read(Path(folder), Dataset(source="vader_amazon"))


def sentences(count: int, split: str = "test", words: tuple[int, int] = (6, 16)) -> list[Record]:
    settings = Dataset(source="vader_amazon", min_words=words[0], max_words=words[1], **{split: count})
    return draw_split(_corpus(), settings, split)[0]


def smollm2() -> Any:
    name, labels = "HuggingFaceTB/SmolLM2-135M-Instruct", ["negative", "positive"]
    return attriflow.load_text_classifier(name, prompt="Review: {text}\nSentiment:", labels=labels, device="cpu")


def _pictures(count: int) -> list[Any]:
    from attriflow.data.images import load_picture

    return [
        load_picture(record.image, record.id)
        for record in photos.read(Path(), Dataset(source="skimage")).records[:count]
    ]


def _plain_batch(clf: Any, texts: list[str]) -> dict[str, torch.Tensor]:
    """Whole prompts, padded on the left, as transformers' own examples batch them."""
    rows = [clf.prompter.encode(text).ids for text in texts]
    batch = clf.prompter.tokenizer.pad({"input_ids": rows}, padding_side="left", return_tensors="pt")
    return {**batch, "position_ids": (batch["attention_mask"].cumsum(1) - 1).clamp(min=0)}


def _plain_margin(clf: Any, **batch: Any) -> torch.Tensor:
    logits = clf.model(**batch, logits_to_keep=1, use_cache=False).logits[:, -1, clf.label_ids]
    return logits[:, 1] - logits[:, 0]


def _same_outputs(explanations: list[Any], outputs: Any) -> str:
    np.testing.assert_allclose([found.output for found in explanations], outputs, atol=2e-3)
    return "equal outputs"


def text(count: int = 64) -> Iterator[Pair]:
    from captum.attr import LayerIntegratedGradients

    clf, texts = smollm2(), [record.text or "" for record in sentences(count)]
    lookup = clf.model.get_input_embeddings()

    def gradient() -> torch.Tensor:
        batch = _plain_batch(clf, texts)
        embeddings = lookup(batch.pop("input_ids")).requires_grad_()
        margin = _plain_margin(clf, inputs_embeds=embeddings, **batch)
        torch.autograd.grad(margin.sum(), embeddings)
        return margin.detach()

    def forward() -> torch.Tensor:
        with torch.no_grad():
            return _plain_margin(clf, **_plain_batch(clf, texts))

    def captum() -> list[float]:
        outputs = []
        for one in texts[:8]:
            ids = torch.tensor([clf.prompter.encode(one).ids])
            LayerIntegratedGradients(lambda ids: _plain_margin(clf, input_ids=ids), lookup).attribute(ids, n_steps=20)
            outputs.append(float(_plain_margin(clf, input_ids=ids)))
        return outputs

    def ours(method: str, inputs: list[str]) -> Any:
        return lambda: attriflow.explain(clf, inputs, method=method, target=1)

    yield Pair(
        f"OMENN, {count} texts, SmolLM2", "one batched gradient", ours("omenn", texts), gradient, _same_outputs, 1.0
    )
    # Captum takes one text at a time, so a few show its rate.
    yield Pair("OMENN, 8 texts", "Captum's layer IG, 20 steps", ours("omenn", texts[:8]), captum, _same_outputs, 1 / 20)
    yield Pair(
        f"DMDIntel, {count} texts", "one batched forward pass", ours("dmdintel", texts), forward, _same_outputs, 1.0
    )


def generation(tokens: int = 1024) -> Iterator[Pair]:
    prompt = "Context: {context}\nQuestion: {question}\nAnswer:"
    lm = attriflow.load_language_model("HuggingFaceTB/SmolLM2-135M-Instruct", prompt=prompt, device="cpu")
    corpus = " ".join(record.text or "" for record in sentences(300, "train"))
    context = lm.prompter.tokenizer.decode(lm.prompter.tokenizer.encode(corpus, add_special_tokens=False)[:tokens])
    inputs = [{"context": context, "question": "What do the buyers complain about?"}]

    def side(method: str) -> Callable[[], list[Explanation]]:
        settings = {"response": "The battery does not last.", "unit": "sentence", "fields": ["context"]}
        return lambda: attriflow.explain(lm, inputs, method=method, **settings)

    def agree(ours: list[Explanation], theirs: list[Explanation]) -> str:
        return _same_outputs(ours, [found.output for found in theirs])

    work = f"OMENN, a response after {tokens:,} tokens, SmolLM2"
    yield Pair(work, "`context_cite`, 64 masks", side("omenn"), side("context_cite"), agree, 1 / 12)


def _image_pair(title: str, name: str) -> Pair:
    clf, pictures = attriflow.load_image_classifier(name, device="cpu"), _pictures(4)

    def ours() -> list[Any]:
        return attriflow.explain(clf, pictures, target=0)

    def gradient() -> torch.Tensor:
        pixels = torch.stack([clf.pixels(picture, "") for picture in pictures]).requires_grad_()
        logits = clf.forward(pixels)[:, 0]
        torch.autograd.grad(logits.sum(), pixels)
        return logits.detach()

    def agree(explanations: list[Any], outputs: torch.Tensor) -> str:
        memory = peak_tensor_bytes(ours) / peak_tensor_bytes(gradient)
        return f"{_same_outputs(explanations, outputs)}; {memory:.2f}x the peak memory (target 1.3x)"

    return Pair(f"OMENN, 4 photos, {title}", "one batched gradient", ours, gradient, agree, 1.15)


def images() -> Iterator[Pair]:
    yield _image_pair("ViT-B/16", "google/vit-base-patch16-224")
    yield _image_pair("ResNet-50", "timm/resnet50.a1_in1k")


def slalom(count: int = 3) -> Iterator[Pair]:
    from slalom_explanations import SLALOMLocalExplanantions

    clf = attriflow.load_text_classifier("distilbert/distilbert-base-uncased-finetuned-sst-2-english", device="cpu")
    records = sentences(count, words=(19, 21))
    examples = [TextExample(clf, record.text or "", 1) for record in records]
    peer = SLALOMLocalExplanantions(
        clf.model, n_samples=5000, device="cpu", modes=["value", "s"], sgd_lr=0.01, sgd_epochs=20
    )

    def theirs() -> list[Any]:
        with seeded_globals(0), redirect_stderr(io.StringIO()):  # Its progress bars have no switch.
            return [peer.get_signed_importance_for_tokens(e.encoded.ids[1:-1]) for e in examples]

    def agree(ours: list[Any], parameters: list[Any]) -> str:
        errors: dict[str, list[Any]] = {"ours": [], "peer": []}
        for record, example, own, (values, importances) in zip(records, examples, ours, parameters, strict=True):
            # A word acts as one token whose weight is the sum of its tokens' weights.
            weights = example.pool(np.exp(importances))
            words = {"values": example.pool(np.exp(importances) * values) / weights, "importances": np.log(weights)}
            other = attriflow.Explanation("peer", True, own.words, own.spans, own.scores, 1, own.output, details=words)
            case = Case(record, 1, {("ours", "main"): own, ("peer", "main"): other}, example=example)
            for _, key, found in removal_error.evaluate(
                [case], Context(clf, Evaluation(), 0), samples=10, max_words=10
            ):
                errors[key[0]].append(found["removal_error"])
        return f"removal error {np.mean(errors['ours']):.1f} against {np.mean(errors['peer']):.1f}"

    def ours() -> list[Any]:
        return attriflow.explain(clf, [example.text for example in examples], method="slalom_eff", target=1)

    yield Pair(
        f"`slalom_eff`, {count} texts of 20 words", "slalom-explanations, 5,000 samples", ours, theirs, agree, 1 / 10
    )


def quantus(runs: int = 10) -> Iterator[Pair]:
    clf = attriflow.load_image_classifier("timm/resnet50.a1_in1k", device="cpu")
    pixels, maps = clf.pixels(_pictures(1)[0], ""), np.random.default_rng(0).normal(size=(8, 224, 224))
    explanations = {
        (str(n), "main"): attriflow.Explanation("m", True, None, None, m, 0, 0.0) for n, m in enumerate(maps)
    }
    case = Case(Record("photo", 0), 0, explanations, example=ImageExample(clf, pixels, 0))
    context = Context(clf, Evaluation(), 0)

    def ours() -> list[Any]:
        found = quantus_metrics.evaluate([case], context, metric="FaithfulnessCorrelation", nr_runs=runs)
        return [values["faithfulness_correlation"] for _, _, values in found]

    def separate() -> list[float]:
        scores = []
        for one in maps:
            metric = quantus_metrics.build_metric("FaithfulnessCorrelation", {"nr_runs": runs})
            with seeded_globals(int(context.rng("quantus", case).integers(2**32))):
                scores += metric(clf.model, pixels[None].numpy(), np.array([0]), one[None, None], device="cpu")
        return scores

    def agree(first: list[float], second: list[float]) -> str:
        np.testing.assert_allclose(first, second, atol=1e-6)
        return "equal scores"

    yield Pair(f"Quantus, 8 maps, {runs} runs, ResNet-50", "8 Quantus calls", ours, separate, agree, 1 / 5)


def training(count: int = 160) -> Iterator[Pair]:
    import transformers

    train, validation, settings = sentences(count, "train"), sentences(100, "validation"), Finetune()
    texts, labels = [record.text or "" for record in train], [record.label for record in train]

    def ours(seed: int = 0) -> Any:
        clf = smollm2()
        lora.finetune(clf, texts, labels, settings, seed)
        return clf

    def trainer(seed: int = 0) -> Any:
        clf = smollm2()
        lora.add_lora(clf, settings, seed)
        prompts = [
            (clf.prompter.encode(one).ids, clf.label_ids[label]) for one, label in zip(texts, labels, strict=True)
        ]
        rows = [{"input_ids": [*ids, answer], "labels": [-100] * len(ids) + [answer]} for ids, answer in prompts]
        with tempfile.TemporaryDirectory() as folder:
            same = {"per_device_train_batch_size": 16, "learning_rate": settings.learning_rate, "num_train_epochs": 1}
            arguments = transformers.TrainingArguments(
                folder, **same, seed=seed, use_cpu=True, save_strategy="no", disable_tqdm=True
            )
            padding = transformers.DataCollatorForSeq2Seq(clf.prompter.tokenizer)
            peer = transformers.Trainer(clf.model, arguments, padding, rows)
            peer.remove_callback(transformers.PrinterCallback)
            peer.train()
        return clf

    def accuracy(clf: Any) -> float:
        predicted = clf.logits([record.text for record in validation]).argmax(1)
        return float(np.mean(predicted == [record.label for record in validation]))

    def agree(*trained: Any) -> str:
        # After ten updates, the seed alone can move the accuracy by over 0.1.
        first, second = (
            np.mean([accuracy(clf), accuracy(side(1)), accuracy(side(2))])
            for clf, side in zip(trained, (ours, trainer), strict=True)
        )
        assert first >= second - 0.05, f"our accuracy is {first:.2f}, and the Trainer's {second:.2f}"
        return f"accuracy over three seeds {first:.2f} against {second:.2f}"

    yield Pair(f"LoRA, {count} texts, SmolLM2", "Trainer with PEFT", ours, trainer, agree, 1 / 1.5)


GROUPS = {
    "text": text,
    "generation": generation,
    "images": images,
    "slalom": slalom,
    "quantus": quantus,
    "training": training,
}
