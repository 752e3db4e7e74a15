"""The paper configs with stand-ins for their weights, their data and their device, and for nothing else."""

import csv
import io
import json
import random
import zipfile

import tiny
import yaml
from studies import ROOT

from attriflow.study.config.yamlfile import read_yaml

TEXT_MODELS = {
    "meta-llama/Llama-3.2-3B-Instruct": "llama",
    "Qwen/Qwen3-4B-Instruct-2507": "qwen3",
    "mistralai/Mistral-7B-Instruct-v0.3": "mistral",
    "microsoft/phi-4": "phi3",
    "google-bert/bert-base-uncased": "bert",
    "distilbert/distilbert-base-uncased": "distilbert",
    "openai-community/gpt2": "gpt2",
}
GATED = ("meta-llama/Llama-3.2-3B-Instruct", "datasets/ILSVRC/imagenet-1k")
_BIRD_MODELS = {
    "birds_vit_b16": "timm:test_vit",
    "birds_vgg16": "torchvision:alexnet",  # It has the same kinds of layers, and a tenth of the smallest VGG's work.
    "birds_resnet50": "torchvision:resnet18",
}


def reviews(count, shortest, longest, seed):
    rng = random.Random(seed)
    for number in range(count):
        words = rng.choices(tiny.FILLER, k=rng.randint(shortest, longest) - 1)
        at = rng.randint(0, len(words))
        words.insert(at, rng.choice((tiny.BAD, tiny.GOOD)[number % 2]))
        yield words, at, number % 2


def hub_dataset(folder, splits, features=None):
    import datasets

    for split, columns in splits.items():
        datasets.Dataset.from_dict(columns, features).to_parquet(folder / "data" / f"{split}-00000-of-00001.parquet")
    return folder


def hub_texts(folder, column, lengths, splits=("train", "test")):
    rows = {split: list(reviews(240, *lengths, split)) for split in splits}
    return hub_dataset(
        folder, {s: {column: [" ".join(r[0]) for r in own], "label": [r[2] for r in own]} for s, own in rows.items()}
    )


def imagenet(folder):
    import datasets

    def png(seed):
        tiny.picture(seed).save(content := io.BytesIO(), "PNG")
        return {"bytes": content.getvalue(), "path": None}

    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=["a", "b", "c"]))
    labels = {"train": [0, 1, 2] * 4, "validation": [0, 1, 2] * 4, "test": [-1] * 12}
    return hub_dataset(
        folder, {s: {"image": [*map(png, range(12))], "label": own} for s, own in labels.items()}, features
    )


def repositories(root):
    """What the Hub's stand-in serves, under the real names."""
    found = {}
    for name, family in TEXT_MODELS.items():
        found[name] = root / family
        tiny.text_model(family, num_hidden_layers=6, max_position_embeddings=1024).save_pretrained(found[name])
        tiny.family_tokenizer(family).save_pretrained(found[name])
    pictures = {"google/vit-base-patch16-224": "vit", "timm/vgg16.tv_in1k": "vgg", "timm/resnet50.a1_in1k": "resnet"}
    return found | {
        **{name: tiny.image_folder(root, kind) for name, kind in pictures.items()},
        "datasets/fancyzhx/amazon_polarity": hub_texts(root / "amazon", "content", (10, 100)),
        "datasets/stanfordnlp/imdb": hub_texts(root / "imdb", "text", (11, 11), ("train", "test", "unsupervised")),
        "datasets/ILSVRC/imagenet-1k": imagenet(root / "imagenet"),
    }


def hatexplain(folder):
    folder.mkdir(parents=True)
    posts = {
        f"p{number}": {
            "post_tokens": words,
            "annotators": [{"label": ("normal", "hatespeech")[label]}] * 3,
            "rationales": [[int(position == at) for position in range(len(words))]] * 2 * label,
        }
        for number, (words, at, label) in enumerate(reviews(240, 10, 70, 0))
    }
    names = list(posts)
    (folder / "dataset.json").write_text(json.dumps(posts))
    (folder / "post_id_divisions.json").write_text(
        json.dumps({"train": names[:140], "val": names[140:160], "test": names[160:]})
    )
    return folder


def _table(path, header, rows, delimiter):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as stream:
        csv.writer(stream, delimiter=delimiter).writerows([header, *rows])
    return path.parent


def fakeddit(folder):
    for split in ("train", "validate", "test_public"):
        rows = [
            (f"{split}{n}", " ".join(words), label) for n, (words, _, label) in enumerate(reviews(120, 10, 70, split))
        ]
        _table(folder / f"all_{split}.tsv", ["id", "clean_title", "2_way_label"], rows, "\t")


def yelp_hat(folder):
    def marked(words, at):
        return "".join(f"""<span{' class="active"' * (n == at)}>{word}</span>""" for n, word in enumerate(words))

    rows = [(label, " ".join(words), marked(words, at)) for words, at, label in reviews(80, 6, 8, 0)]
    return _table(folder / "ham_part1.csv", ["Input.label", "Input.text", "Answer.html_output"], rows, ",")


def funnybirds_archive(folder):
    """The official layout has a training split, which the study must not unpack."""
    tree = tiny.funnybirds_tree(folder / "FunnyBirds")
    with zipfile.ZipFile(folder / "FunnyBirds.zip", "w") as archive:
        for file in tree.rglob("*"):
            archive.write(file, file.relative_to(folder))
        for name in ("train/0/000000.png", "dataset_train.json"):
            archive.writestr(f"FunnyBirds/{name}", "[]")


def _bird_checkpoint(path, architecture):
    import torch

    from attriflow.models.loading.image import build_image_classifier

    torch.manual_seed(0)
    model = build_image_classifier(None, architecture, labels=tiny.BIRD_CLASSES).model
    torch.save({"state_dict": model.state_dict()}, path)
    return path.as_uri()


def write_configs(folder):
    configs = {path.stem: read_yaml(path) | {"device": "cpu"} for path in (ROOT / "config/paper").glob("*.yaml")}
    configs["dmdintel"]["datasets"]["hatexplain"]["path"] = str(hatexplain(folder / "hatexplain"))
    configs["dmdintel"]["datasets"]["amazon"]["references"]["gpt"]["submit_batch"] = True  # All three share this.
    configs["slalom"]["datasets"]["yelp_hat"]["path"] = str(yelp_hat(folder / "yelp_hat"))
    configs["omenn"]["datasets"]["funnybirds"]["path"] = str(tiny.funnybirds_tree(folder / "birds"))
    for name, architecture in _BIRD_MODELS.items():
        checkpoint = _bird_checkpoint(folder / f"{name}.pth.tar", architecture)
        configs["omenn"]["models"][name] |= {"id": architecture, "checkpoint_url": checkpoint}
    for name, config in configs.items():
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    return [folder / f"{name}.yaml" for name in sorted(configs)]
