"""Tiny random models, tokenizers and data sets, built offline."""

import json
import random
from functools import cache
from itertools import combinations

import numpy as np
from PIL import Image

PROMPT, LABELS = "Review: {text}\nSentiment:", ["negative", "positive"]
CHAT = (
    "{{ bos_token }}{% for message in messages %}{{ '<|user|>' if message.role == 'user' else 'System: ' }}"
    "{{ message.content }}</s>{% endfor %}{% if add_generation_prompt %}<|bot|>\n{% endif %}"
)
GOOD, BAD = ["great", "lovely", "superb"], ["awful", "broken", "poor"]
FILLER = ["the", "phone", "camera", "was", "really", "quite", "today", "battery", "and", "screen"]
TEXTS = [
    "the phone was great",
    "awful",
    "quite poor camera and broken screen today",
    "lovely lovely lovely",
    "the battery",
]
_SIZES = {"hidden_size": 16, "num_hidden_layers": 4, "num_attention_heads": 2, "max_position_embeddings": 128}
_LLAMA = {"intermediate_size": 32, "num_key_value_heads": 1, "head_dim": 8}
FAMILIES = {
    "llama": _LLAMA | {"attention_bias": True, "mlp_bias": True},
    "qwen3": _LLAMA | {"attention_bias": True},
    "mistral": _LLAMA,
    "phi3": {"intermediate_size": 32, "pad_token_id": 0},
    "gpt2": {},
    "gpt_neo": {},
    "gpt_neox": {"intermediate_size": 32},
    "bert": {"intermediate_size": 32},
    "distilbert": {"hidden_dim": 32},
}
ENCODERS = ("bert", "distilbert")


def reviews(count):
    rng = random.Random(0)
    for number in range(count):
        words = rng.sample(FILLER, rng.randint(3, 7))
        telling = rng.choice((BAD, GOOD)[number % 2])
        words.insert(rng.randint(0, len(words)), telling)
        yield {"id": f"r{number}", "text": " ".join(words), "label": LABELS[number % 2], "why": telling}


def tokenizer(template="$A", chat=None, pad=None):
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
    from transformers import PreTrainedTokenizerFast

    core = Tokenizer(models.BPE())
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    special = ["<pad>", "<s>", "</s>", "<|user|>", "<|bot|>"]
    words = [*GOOD, *BAD, *FILLER, *LABELS, "Review", "Sentiment"]
    trainer = trainers.BpeTrainer(
        vocab_size=420,
        special_tokens=special,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    core.train_from_iterator([f"{word} {word}" for word in words], trainer)
    core.post_processor = processors.TemplateProcessing(single=template, special_tokens=[("<s>", 1), ("</s>", 2)])
    bos = "<s>" if "<s>" in template else None
    return PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token=bos, eos_token="</s>", pad_token=pad, chat_template=chat
    )


def pair_tokenizer(has_segments=True):
    from tokenizers import processors

    made = tokenizer(pad="<pad>")
    made.backend_tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> $A </s>", pair="<s> $A </s> $B:1 </s>:1", special_tokens=[("<s>", 1), ("</s>", 2)]
    )
    names = ["input_ids", *["token_type_ids"] * has_segments, "attention_mask"]
    return type(made)(tokenizer_object=made.backend_tokenizer, **made.special_tokens_map, model_input_names=names)


def sentencepiece_tokenizer(chat=None, prepend="first"):
    """As Llama 2's: a space opens each text, and rare characters fall back to bytes."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
    from transformers import PreTrainedTokenizerFast

    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.Metaspace()
    trainer = trainers.BpeTrainer(vocab_size=158, initial_alphabet=list("<>/:."), show_progress=False)
    core.train_from_iterator([*GOOD, *BAD, *FILLER, *LABELS, "Review:", "Sentiment:"], trainer)
    learnt, special = json.loads(core.to_str())["model"], ["<pad>", "<s>", "</s>", "<|user|>", "<|bot|>"]
    pieces = [*special, *(f"<0x{byte:02X}>" for byte in range(256)), *learnt["vocab"]]
    vocabulary, merges = {piece: at for at, piece in enumerate(pieces)}, list(map(tuple, learnt["merges"]))
    core = Tokenizer(models.BPE(vocabulary, merges, byte_fallback=True))
    core.add_special_tokens(special)
    core.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=prepend, split=False)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    core.decoder = decoders.Sequence(steps)
    core.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    return PreTrainedTokenizerFast(tokenizer_object=core, bos_token="<s>", eos_token="</s>", chat_template=chat)


def unigram_tokenizer():
    """As T5's, whose special tokens are also pieces of its vocabulary."""
    from transformers import T5Tokenizer

    pieces = [*(f"▁{word}" for word in (*GOOD, *BAD, *FILLER)), *"▁</>:.abcdefghijklmnopqrstuvwxyz"]
    vocabulary = [("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0), *((piece, -5.0) for piece in pieces)]
    return T5Tokenizer(vocab=vocabulary, extra_ids=0)


def like_trained(model, seed=0):
    """Fresh models have zero biases and unit norms, which would hide every mistake about constants."""
    import torch

    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for name, tensor in [*model.named_parameters(), *model.named_buffers()]:
            is_constant = tensor.ndim == 1 or any(
                part in name for part in ("token", "pos_embed", "position_emb", "lora_B")
            )
            if tensor.is_floating_point() and is_constant and "freq" not in name:
                noise = 0.2 * torch.randn(tensor.shape, generator=generator)
                tensor += noise.abs() if "running_var" in name else noise
    return model.eval()


def text_model(family, head=False, seed=0, classes=2, **changes):
    import torch
    import transformers

    torch.manual_seed(seed)
    settings = (
        _SIZES | FAMILIES[family] | {"vocab_size": 420, "initializer_range": 0.2, "num_labels": classes} | changes
    )
    if family == "gpt_neo":
        settings["attention_types"] = [[["global", "local"], settings["num_hidden_layers"] // 2]]
    config = transformers.AutoConfig.for_model(family, **settings, bos_token_id=1, eos_token_id=2)
    has_head = head or family in ENCODERS
    kind = transformers.AutoModelForSequenceClassification if has_head else transformers.AutoModelForCausalLM
    return like_trained(kind.from_config(config), seed)


@cache
def planted_folder(root):
    """A Llama that answers by the one telling word of a review, with weights that are set and not trained.

    Training amplifies rounding, so a test that needs a model to get its task right would pass on some CPUs only. Here
    the embeddings' first dimension holds a word's sentiment. The last layer attends evenly and copies it into the
    second dimension, which the labels' logits read. All else is faint noise, so that no two texts or words tie.
    """
    import torch

    made, model = family_tokenizer("llama"), text_model("llama", num_hidden_layers=2, initializer_range=0.02)
    embeddings, attention = model.model.embed_tokens.weight, model.model.layers[-1].self_attn

    def tokens(words):
        return [made.encode(f"{space}{word}", add_special_tokens=False)[0] for word in words for space in ("", " ")]

    with torch.no_grad():
        for name, weight in model.named_parameters():
            if "norm" in name or "bias" in name:
                weight.fill_("norm" in name)
        embeddings.normal_()[:, :2] = 0
        embeddings[tokens(GOOD), 0], embeddings[tokens(BAD), 0] = 4, -4
        attention.v_proj.weight[0, 0], attention.o_proj.weight[1, 0] = 1, 8
        model.lm_head.weight *= 0.1
        model.lm_head.weight[tokens(LABELS[:1]), 1], model.lm_head.weight[tokens(LABELS[1:]), 1] = -1.5, 1.5
    for part in (model, made):
        part.save_pretrained(root / "planted")
    return root / "planted"


def family_tokenizer(family):
    if family in ENCODERS:
        return tokenizer("<s> $A </s>", pad="<pad>")
    return tokenizer() if family in ("gpt2", "gpt_neox") else tokenizer("<s> $A", CHAT)


@cache
def text_folder(root, family, head=False, seed=0, classes=2):
    folder = root / f"{family}-{head}-{seed}-{classes}"
    text_model(family, head, seed, classes).save_pretrained(folder)
    family_tokenizer(family).save_pretrained(folder)
    return folder


_STACKS = {
    f"{side}_{key}": size
    for side in ("encoder", "decoder")
    for key, size in (("layers", 2), ("attention_heads", 2), ("ffn_dim", 32))
} | {"d_model": 16, "init_std": 0.2, "max_position_embeddings": 128, "decoder_start_token_id": 2}
_T5 = {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 2, "num_heads": 2, "decoder_start_token_id": 0}
_ENCODER = _SIZES | {"num_hidden_layers": 2, "intermediate_size": 32, "initializer_range": 0.2}
NETWORKS = {
    "t5": _T5,
    "mt5": _T5 | {"feed_forward_proj": "gated-gelu"},
    "bart": _STACKS,
    "mbart": _STACKS | {"scale_embedding": True},
    "pegasus": _STACKS | {"scale_embedding": True},
    "bert": _ENCODER,
    "roberta": _ENCODER,
    "mpnet": _ENCODER,
    "distilbert": _ENCODER | {"hidden_dim": 32},
    "qwen3": _ENCODER | _LLAMA,
}


def network(head, family, **changes):
    """`head` names one of transformers' auto classes, as "ForQuestionAnswering" does."""
    import torch
    import transformers

    torch.manual_seed(0)
    ids = {"vocab_size": 420, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    config = transformers.AutoConfig.for_model(family, **ids | NETWORKS[family] | changes)
    return like_trained(getattr(transformers, f"AutoModel{head}").from_config(config))


def saved(folder, model, its_tokenizer):
    model.save_pretrained(folder)
    its_tokenizer.save_pretrained(folder)
    return folder


def with_pooling(folder, mode="mean_tokens", **settings):
    """The files that sentence-transformers saves beside a network."""
    modules = [("", "Transformer"), ("1_Pooling", "Pooling"), ("2_Normalize", "Normalize")]
    files = {
        "modules.json": [{"path": path, "type": f"sentence_transformers.models.{kind}"} for path, kind in modules],
        "1_Pooling/config.json": {f"pooling_mode_{mode}": True},
        "sentence_bert_config.json": settings,
    }
    (folder / "1_Pooling").mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return folder


@cache
def task_folder(root, task):
    """A checkpoint for "answer", "similarity" or "seq2seq"."""
    head, family = {"answer": ("ForQuestionAnswering", "bert"), "seq2seq": ("ForSeq2SeqLM", "t5")}.get(
        task, ("", "bert")
    )
    folder = saved(root / task, network(head, family), pair_tokenizer(family == "bert"))
    return with_pooling(folder) if task == "similarity" else folder


@cache
def image_folder(root, kind):
    import timm
    import torch
    import transformers

    torch.manual_seed(0)
    folder = root / kind
    if kind == "vit":
        sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
        config = transformers.ViTConfig(**sizes, image_size=32, patch_size=8, num_labels=3, initializer_range=0.2)
        like_trained(transformers.ViTForImageClassification(config)).save_pretrained(folder)
        transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder)
    else:
        # VGG's dense layers are narrowed, or they alone would hold 120 million weights.
        name, changes = ("vgg11", {"mlp_ratio": 1 / 256}) if kind == "vgg" else ("test_resnet", {})
        model = like_trained(timm.create_model(name, num_classes=3, **changes))
        model.pretrained_cfg |= {"input_size": (3, 64, 64), "num_classes": 3}
        timm.models._hub.save_for_hf(model, folder, model_args=changes, safe_serialization=True)
    return folder


def picture(seed, size=(40, 40)):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (*size, 3), np.uint8))


BIRD_CLASSES = ["00000", "00111", "11001", "01210", "12020", "20102"]
"""Each class's variant of beak, eye, foot, tail and wing."""
BIRD_PARTS = {
    "beak": (255, 255, 0),
    "eye": (255, 255, 253),
    "foot": (255, 0, 1),
    "tail": (0, 0, 255),
    "wing": (0, 255, 1),
}


def bird_region(index):
    """Parts 0 to 4, then two background objects, far enough apart that dilation does not mix them."""
    row, column = divmod(index, 3)
    return np.s_[4 + 20 * row : 12 + 20 * row, 4 + 20 * column : 12 + 20 * column]


def _bird(variants, kept, objects=(0, 1)):
    """A part shows its variant by which colour channel is lit."""
    pixels = np.zeros((64, 64, 4), np.uint8)
    for index, part in enumerate(BIRD_PARTS):
        pixels[bird_region(index)][..., int(variants[index])] = 255 * (part in kept)
    for index in objects:
        pixels[bird_region(5 + index)][..., :3] = 128
    return pixels


def funnybirds_tree(root, copies=1):
    """The official layout. Only each class's first picture has interventions."""

    def save(pixels, *path):
        root.joinpath(*path[:-1]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(root.joinpath(*path))

    part_map, entries = np.zeros((64, 64, 3), np.uint8), []
    for index, colour in enumerate([*BIRD_PARTS.values(), (204, 204, 204), (204, 204, 205)]):
        part_map[bird_region(index)] = colour
    for label, variants in enumerate(BIRD_CLASSES):
        for copy in range(copies):
            place = (str(label), f"{len(entries):06d}")
            models = {f"{part}_model": f"{part}{v}.glb" for part, v in zip(BIRD_PARTS, variants, strict=True)}
            entries.append({"class_idx": label, "bg_objects": "1,3,", **models})
            save(_bird(variants, BIRD_PARTS), "test", place[0], f"{place[1]}.png")
            save(part_map, "test_part_map", place[0], f"{place[1]}.png")
            if copy:
                continue
            for kept in (kept for size in range(6) for kept in combinations(BIRD_PARTS, size)):
                save(_bird(variants, kept), "test_interventions", *place, f"body_{'_'.join(kept)}.png")
            for gone in (0, 1):
                save(
                    _bird(variants, BIRD_PARTS, [1 - gone]),
                    "test_interventions",
                    *place,
                    "background_interventions",
                    f"{gone}.png",
                )
    classes = [
        {"class_idx": n, "parts": dict(zip(BIRD_PARTS, map(int, v), strict=True))} for n, v in enumerate(BIRD_CLASSES)
    ]
    parts = {part: [{"model": f"{part}{v}.glb"} for v in range(3)] for part in BIRD_PARTS}
    for name, content in {"dataset_test": entries, "classes": classes, "parts": parts}.items():
        (root / f"{name}.json").write_text(json.dumps(content))
    return root
