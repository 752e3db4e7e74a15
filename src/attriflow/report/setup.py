"""The paragraph that describes a study's set-up for a paper, written from what the jobs have recorded."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path

from attriflow.analysis.wording import listed, plural
from attriflow.data.config import Dataset
from attriflow.methods.registry import CONTROLS
from attriflow.methods.stored.config import STORED
from attriflow.models.config import SEED, Finetune
from attriflow.report import tuning
from attriflow.report.content import Content
from attriflow.report.dmdintel import fallback_sentences
from attriflow.secret_names import listed_options
from attriflow.views.latex import breakable, escaped, with_needs

_LONGEST_WORD = 45
"""A word with more characters than this, such as a path, may break anywhere in LaTeX."""
_IN_WORDS = {
    "outside min_words and max_words": "of another length",
    "outside length_buckets": "outside the ranges of lengths",
    "outside scored_classes": "of other classes",
}
"""Plain wordings of the reasons why a data set's rows were left out. The stored reasons name config keys, which a
paper's reader does not know."""
_LIBRARIES = ("torch", "transformers", "peft", "captum")
_IMAGE_LIBRARIES = ("timm", "quantus")


def section(content: Content, tables: Path) -> str:
    """The set-up paragraph as plain text. It is also written as `setup.tex` into the folder `tables`."""
    parts = (_data_sentences, _model_sentences, _method_sentences, _evaluation_sentences, _machine_sentences)
    text = " ".join(sentence for part in parts for sentence in part(content) if sentence) + content.caveats()
    latex = " ".join(breakable(word) if len(word) > _LONGEST_WORD else escaped(word) for word in text.split())
    latex = latex.replace("/", r"/\allowbreak{}").replace("=", r"=\allowbreak{}")
    (tables / "setup.tex").write_text(with_needs(f"{{\\sloppy {latex}\\par}}\n"), "utf-8")
    return text


def _distinct(values: Iterable[object]) -> list[str]:
    """The values as strings, each once and in order, without None."""
    return list(dict.fromkeys(str(value) for value in values if value is not None))


def _data_sentences(content: Content) -> Iterator[str]:
    for name in content.datasets():
        dataset = content.study.datasets[name]
        splits = content.finished.select("prepare", dataset=name)
        sizes = [f"{job.read('split.json')['examples']:,} {job.provenance.split}" for job in splits]
        origin = dataset.id or ("" if dataset.source == "table" else dataset.source)
        source = ", ".join(filter(None, (origin, dataset.subset)))
        described = f"{content.shown(name)} ({source})" if source else content.shown(name)
        yield f"From {described} we use {listed(sizes)} examples."
        yield from _selection_sentences(dataset)
        yield left_out_sentence(content, name)


def _selection_sentences(dataset: Dataset) -> Iterator[str]:
    """A sentence for each setting that decided which examples were drawn."""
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
        if buckets.tokenizer:
            unit += f" of {Path(buckets.tokenizer).name}"
        yield f"The test examples come in equal shares from texts of {ranges} {unit}."
    yield f"Examples are drawn with the seed {dataset.split_seed}."


def left_out_sentence(content: Content, dataset: str) -> str:
    """A sentence on how many of the data set's original rows could not become test examples, and why.

    It is "" if all could.
    """
    splits = content.finished.select("prepare", dataset=dataset, split="test")
    counts = (item for job in splits for item in job.read("split.json")["left_out"].items())
    reasons = [f"{count:,} {_IN_WORDS.get(reason, reason)}" for reason, count in counts if count]
    return f"Left out before the test examples were drawn: {'; '.join(reasons)}." if reasons else ""


def _model_sentences(content: Content) -> Iterator[str]:
    by_training: dict[str, list[str]] = {}
    for name, model in content.study.models.items():
        checkpoints = [job.read("model.json") for job in content.finished.select("download_model", model=name)]
        if not checkpoints:
            continue
        ids = _distinct(weights["id"] for weights in checkpoints)
        facts = [listed(ids)]
        if ids[0].startswith(("/", "./")):
            with_seed = [part for part in Path(model.id).parts if SEED in part]
            facts = [f"the local model {with_seed[0] if with_seed else Path(ids[0]).name}"]
        if revisions := _distinct(weights["revision"] and weights["revision"][:7] for weights in checkpoints):
            facts.append(f"{plural('revision', len(revisions))} {listed(revisions)}")
        if model.layers:
            facts.append(f"first {model.layers} layers")
        if model.adapter:
            facts.append("with an adapter")
        described = f"{content.shown(name)} ({', '.join([*facts, model.dtype])})"
        by_training.setdefault(_training_phrase(content, name), []).append(described)
    for training, models in by_training.items():
        yield f"{listed(models)} {'is' if len(models) == 1 else 'are'} {training}."


def _training_phrase(content: Content, model: str) -> str:
    """How a model was trained, as a phrase that follows "The model is", such as "not fine-tuned"."""
    records = [job.provenance for job in content.finished.select("finetune", model=model)]
    if not records and content.study.models[model].has_checkpoint_per_seed:
        seeds = _distinct(content.study.seeds)
        return f"trained elsewhere, under the {plural('seed', len(seeds))} {listed(seeds)}"
    if not records:
        return "not fine-tuned"
    training = Finetune(**records[0].spec["finetune"])
    is_text = records[0].spec["classifier"]["inputs"] == "text"
    layers = ", ".join(training.target_modules or ["all linear layers"])
    lora = f"with LoRA (rank {training.rank}, alpha {training.alpha:g}, dropout {training.dropout:g}, on {layers})"
    by_dataset = {record.dataset: record.spec["finetune"]["epochs"] for record in records}
    epochs = [f"{count} {plural('epoch', count)}" for count in by_dataset.values()]
    if len(set(epochs)) > 1:
        epochs = [f"{text} on {content.shown(name)}" for text, name in zip(epochs, by_dataset, strict=True)]
    seeds = _distinct(record.seed for record in records)
    return (
        f"fine-tuned {lora if is_text and training.method == 'lora' else 'whole'} for {listed(_distinct(epochs))}, by "
        f"AdamW with a peak rate of {training.learning_rate:g}, weight decay {training.weight_decay:g} and "
        f"{training.batch_size * training.accumulation} examples an update, under the {plural('seed', len(seeds))} "
        f"{listed(seeds)}"
    )


def _method_sentences(content: Content) -> Iterator[str]:
    specs = {job.provenance.method: job.provenance.spec for job in content.finished.select("explain")}
    methods = []
    for name, spec in specs.items():
        if name in CONTROLS:
            continue
        facts = []
        if spec["method"] == STORED:
            facts.append("scores made with another tool")
        elif options := {key: value for key, value in spec["options"].items() if value is not None}:
            facts.append(listed_options(options))
        if seeds := content.method_seeds.get(name):
            facts.append(f"under the {plural('seed', len(seeds))} {listed(_distinct(seeds))} only")
        if spec["repeats"] > 1:
            facts.append(f"{spec['repeats']} repeats")
        facts += [f"variant {variant}: {listed_options(changes)}" for variant, changes in spec["variants"].items()]
        if content.finished.select("calibrate", method=name):
            facts.append("calibrated on validation examples")
        methods.append(f"{content.study.shown(name)} ({'; '.join(facts)})" if facts else content.shown(name))
    if methods:
        yield f"We explain with {listed(methods)}."
    for dataset in content.datasets():
        place = f"{content.shown(dataset)}: " if len(content.datasets()) > 1 else ""
        yield from (place + sentence for sentence in fallback_sentences(content, dataset))
        yield from (place + sentence for sentence in tuning.sentences(content, dataset))
    if controls := [content.shown(name) for name in specs if name in CONTROLS]:
        yield f"The controls, which never read the model, are {listed(controls)}."


def _evaluation_sentences(content: Content) -> Iterator[str]:
    choices: dict[str, list[str]] = {}
    for job in content.finished.select("evaluate"):
        for name, value in (job.provenance.spec["evaluation"] | job.provenance.spec["options"]).items():
            text = "deletion" if name == "replacement" and value is None else value
            choices[name] = _distinct([*choices.get(name, ()), text])
    if used := {name: " or ".join(values) for name, values in choices.items() if values}:
        yield f"All are evaluated alike ({listed_options(dict(used))})."


def _machine_sentences(content: Content) -> Iterator[str]:
    records = [job.provenance for job in content.finished.select() if job.provenance.device]
    if not records:
        return
    has_images = any(dataset.inputs == "image" for dataset in content.study.datasets.values())
    versions = {"attriflow": [record.attriflow for record in records], "Python": [record.python for record in records]}
    libraries = _LIBRARIES + _IMAGE_LIBRARIES if has_images else _LIBRARIES
    for name in libraries:
        versions[name] = [record.packages[name] for record in records if name in record.packages]
    software = [f"{name} {' or '.join(_distinct(numbers))}" for name, numbers in versions.items() if numbers]
    hardware = _distinct(
        (record.processor or "a CPU") if record.device == "cpu" else record.device for record in records
    )
    yield f"The models ran on {listed(hardware)}, with {listed(software)}."
