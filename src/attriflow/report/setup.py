"""A paragraph on the set-up, from what the jobs have recorded."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path

from attriflow.data.config import Dataset
from attriflow.methods.registry import CONTROLS
from attriflow.models.config import Finetune
from attriflow.report.content import Content, listed
from attriflow.report.dmdintel import fallback_sentences
from attriflow.report.provenance import listed_options
from attriflow.views.latex import breakable, escaped, with_needs

_LONGEST_WORD = 45
_IN_WORDS = {
    "outside min_words and max_words": "of another length",
    "outside length_buckets": "outside the ranges of lengths",
    "outside scored_classes": "of other classes",
}
"""The reasons for leaving out a row that name a config key, which a paper's reader does not know."""
_LIBRARIES = ("torch", "transformers", "peft", "captum")
_IMAGE_LIBRARIES = ("timm", "quantus")


def section(content: Content, tables: Path) -> str:
    """Its LaTeX is written too."""
    parts = (_data, _models, _methods, _evaluation, _machines)
    text = " ".join(sentence for part in parts for sentence in part(content) if sentence) + content.caveats()
    latex = " ".join(breakable(word) if len(word) > _LONGEST_WORD else escaped(word) for word in text.split())
    latex = latex.replace("/", r"/\allowbreak{}").replace("=", r"=\allowbreak{}")
    (tables / "setup.tex").write_text(with_needs(f"{{\\sloppy {latex}\\par}}\n"), "utf-8")
    return text


def _distinct(values: Iterable[object]) -> list[str]:
    return list(dict.fromkeys(str(value) for value in values if value is not None))


def _data(content: Content) -> Iterator[str]:
    for name in content.datasets():
        dataset, splits = content.study.datasets[name], content.finished.select("prepare", dataset=name)
        sizes = [f"{job.read('split.json')['examples']:,} {job.provenance.split}" for job in splits]
        origin = dataset.id or ("" if dataset.source == "table" else dataset.source)
        source = ", ".join(filter(None, (origin, dataset.subset)))
        yield f"From {content.shown(name)}{f' ({source})' * bool(source)} we use {listed(sizes)} examples."
        yield from _selection(dataset)
        yield left_out_sentence(content, name)


def _selection(dataset: Dataset) -> Iterator[str]:
    """Each setting that chose the examples."""
    if dataset.source == "hatexplain":
        fate = "are dropped" if dataset.offensive == "drop" else f"count as {dataset.offensive}"
        yield f"Posts whose majority label is offensive {fate}."
    if dataset.max_words:
        yield f"We keep texts of {dataset.min_words} to {dataset.max_words} words."
    elif dataset.min_words > 1:
        yield f"We keep texts of at least {dataset.min_words} words."
    if dataset.plain_text:
        yield "Texts are put in lower case, without punctuation."
    if dataset.balanced:
        yield "Each split has equally many examples of each class."
    if dataset.scored_classes:
        yield f"Only test examples labelled {' or '.join(dataset.scored_classes)} are explained."
    if buckets := dataset.length_buckets:
        ranges = listed([f"{low} to {high - 1}" for low, high in pairwise(buckets.edges)])
        unit = "tokens" if buckets.tokenizer or dataset.origin.tokenizer else "words"
        unit += f" of {Path(buckets.tokenizer).name}" if buckets.tokenizer else ""
        yield f"The test examples come in equal shares from texts of {ranges} {unit}."
    yield f"Examples are drawn with the seed {dataset.split_seed}."


def left_out_sentence(content: Content, dataset: str) -> str:
    """How many of the source's rows could not become test examples, and why. It is empty if all could."""
    splits = content.finished.select("prepare", dataset=dataset, split="test")
    counts = (item for job in splits for item in job.read("split.json")["left_out"].items())
    reasons = [f"{count:,} {_IN_WORDS.get(reason, reason)}" for reason, count in counts if count]
    return f"Left out before the test examples were drawn: {'; '.join(reasons)}." if reasons else ""


def _models(content: Content) -> Iterator[str]:
    by_training: dict[str, list[str]] = {}
    for name, model in content.study.models.items():
        for weights in (job.read("model.json") for job in content.finished.select("download_model", model=name)):
            is_local = weights["id"].startswith(("/", "./"))
            about = [f"the local model {Path(weights['id']).name}" if is_local else weights["id"]]
            about += [f"revision {weights['revision'][:7]}"] if weights["revision"] else []
            about += [f"first {model.layers} layers"] * bool(model.layers) + ["with an adapter"] * bool(model.adapter)
            described = f"{content.shown(name)} ({', '.join([*about, model.dtype])})"
            by_training.setdefault(_training(content, name), []).append(described)
    for training, models in by_training.items():
        yield f"{listed(models)} {'is' if len(models) == 1 else 'are'} {training}."


def _training(content: Content, model: str) -> str:
    records = [job.provenance for job in content.finished.select("finetune", model=model)]
    if not records:
        return "not fine-tuned"
    first, is_text = Finetune(**records[0].spec["finetune"]), records[0].spec["classifier"]["inputs"] == "text"
    layers = ", ".join(first.target_modules or ["all linear layers"])
    lora = f"with LoRA (rank {first.rank}, alpha {first.alpha:g}, dropout {first.dropout:g}, on {layers})"
    by_dataset = {record.dataset: record.spec["finetune"]["epochs"] for record in records}
    epochs = [f"{count} epoch{'s' * (count > 1)}" for count in by_dataset.values()]
    if len(set(epochs)) > 1:
        epochs = [f"{text} on {content.shown(name)}" for text, name in zip(epochs, by_dataset, strict=True)]
    seeds = _distinct(record.seed for record in records)
    return (
        f"fine-tuned {lora if is_text and first.method == 'lora' else 'whole'} for {listed(_distinct(epochs))}, by "
        f"AdamW with a peak rate of {first.learning_rate:g}, weight decay {first.weight_decay:g} and "
        f"{first.batch_size * first.accumulation} examples an update, under the seed{'s' * (len(seeds) > 1)} "
        f"{listed(seeds)}"
    )


def _methods(content: Content) -> Iterator[str]:
    specs = {job.provenance.method: job.provenance.spec for job in content.finished.select("explain")}
    methods = []
    for name, spec in ((name, spec) for name, spec in specs.items() if name not in CONTROLS):
        options = {key: value for key, value in spec["options"].items() if value is not None}
        about = [listed_options(options)] * bool(options) + [f"{spec['repeats']} repeats"] * (spec["repeats"] > 1)
        about += [f"variant {variant}: {listed_options(changes)}" for variant, changes in spec["variants"].items()]
        about += ["calibrated on validation texts"] * bool(content.finished.select("calibrate", method=name))
        methods.append(content.shown(name) + f" ({'; '.join(about)})" * bool(about))
    if methods:
        yield f"We explain with {listed(methods)}."
    for dataset in content.datasets():
        place = f"{content.shown(dataset)}: " if len(content.datasets()) > 1 else ""
        yield from (place + sentence for sentence in fallback_sentences(content, dataset))
    if controls := [content.shown(name) for name in specs if name in CONTROLS]:
        yield f"The controls, which never read the model, are {listed(controls)}."


def _evaluation(content: Content) -> Iterator[str]:
    choices: dict[str, list[str]] = {}
    for job in content.finished.select("evaluate"):
        for name, value in (job.provenance.spec["evaluation"] | job.provenance.spec["options"]).items():
            text = "deletion" if name == "replacement" and value is None else value
            choices[name] = _distinct([*choices.get(name, ()), text])
    if used := {name: " or ".join(values) for name, values in choices.items() if values}:
        yield f"All are evaluated alike ({listed_options(dict(used))})."


def _machines(content: Content) -> Iterator[str]:
    records = [job.provenance for job in content.finished.select() if job.provenance.device]
    if not records:
        return
    has_images = any(dataset.inputs == "image" for dataset in content.study.datasets.values())
    versions = {"attriflow": [one.attriflow for one in records], "Python": [one.python for one in records]}
    for name in (*_LIBRARIES, *_IMAGE_LIBRARIES * has_images):
        versions[name] = [one.packages[name] for one in records if name in one.packages]
    software = [f"{name} {' or '.join(_distinct(own))}" for name, own in versions.items() if own]
    hardware = _distinct(one.processor or "a CPU" if one.device == "cpu" else one.device for one in records)
    yield f"The models ran on {listed(hardware)}, with {listed(software)}."
