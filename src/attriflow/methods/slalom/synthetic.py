"""The SLALOM paper's two experiments on generated data, with small transformers trained from scratch."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
import transformers
from scipy.special import expit

from attriflow.methods.slalom.fitting import count_rows, fit_slalom
from attriflow.methods.slalom.model import Slalom
from attriflow.seeding import derive_rng, derive_seed, seeded_globals

Texts = list[np.ndarray]
"""Generated texts, each as an array of word indices."""
Result = tuple[str, str, float]
"""One result of an experiment: the model's name, the metric's name, and the value."""
AfterStep = Callable[[int], None]
"""A function that is called after each step of a training, with the number of steps done."""
# The frequency and the log-odds of each word in the additive experiment. The words are:
# the, we, movie, watch, best, perfect, good, worst, poor, ok
FREQUENCIES = np.array([0.2, 0.2, 0.2, 0.2, 0.06, 0.06, 0.08, 0.06, 0.06, 0.08])
COEFFICIENTS = np.array([0, 0, 0, 0, 1, 1.5, 0.7, -1.5, -1, -0.7])
_PERFECT = 5
"""The index of the word "perfect", which the additive experiment repeats."""
_MAX_WORDS = 30
_HIDDEN_SIZE = 32
_BATCH_SIZE = 64


class _Network(torch.nn.Module):
    """A small untrained classifier that maps texts to log-odds: a transformer, or an MLP on word counts.

    A transformer's id 0 pads and id 1 is an encoder's class token, so the words' ids start at 2.
    """

    def __init__(self, family: str, vocabulary: int) -> None:
        super().__init__()
        self.family, self.vocabulary = family, vocabulary
        shared = {"vocab_size": vocabulary + 2, "pad_token_id": 0, "max_position_embeddings": _MAX_WORDS + 1}
        shared |= {"hidden_size": _HIDDEN_SIZE, "num_hidden_layers": 2, "num_attention_heads": 4}
        by_family: dict[str, dict[str, int | None]] = {
            "bert": {"intermediate_size": 2 * _HIDDEN_SIZE},
            "distilbert": {"hidden_dim": 2 * _HIDDEN_SIZE},
            "gpt2": {"n_inner": 2 * _HIDDEN_SIZE, "bos_token_id": None, "eos_token_id": None},
        }
        if family == "bag_of_words":
            layers = (torch.nn.Linear(vocabulary, _HIDDEN_SIZE), torch.nn.ReLU(), torch.nn.Linear(_HIDDEN_SIZE, 2))
            self.body: torch.nn.Module = torch.nn.Sequential(*layers)
        else:
            config = transformers.AutoConfig.for_model(family, **shared, **by_family[family])
            self.body = transformers.AutoModelForSequenceClassification.from_config(config)

    def forward(self, texts: Texts) -> torch.Tensor:
        if self.family == "bag_of_words":
            logits = self.body(torch.from_numpy(count_rows(texts, self.vocabulary)).float())
        else:
            class_token = [] if self.family == "gpt2" else [1]
            rows = [torch.tensor([*class_token, *(text + 2)]) for text in texts]
            ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
            logits = self.body(input_ids=ids, attention_mask=(ids > 0).long()).logits
        return logits[:, 1] - logits[:, 0]


def _train(
    family: str,
    truth: Callable[[np.ndarray], np.ndarray],
    size: int,
    draw: Callable[[int], Texts],
    steps: int,
    seed: int,
    after_step: AfterStep,
) -> Callable[[Texts], np.ndarray]:
    """Train a small network on labels drawn with the log-odds `truth`, and return its function from texts to log-odds.

    `truth` takes word counts over `size` words. Each step takes fresh texts from `draw`. Dropout is off.
    """
    rng = derive_rng(seed, "labels")
    with seeded_globals(derive_seed(seed, family)):
        network = _Network(family, size).eval()
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=steps, anneal_strategy="linear")
    for step in range(steps):
        texts = draw(_BATCH_SIZE)
        labels = rng.random(len(texts)) < expit(truth(count_rows(texts, size)))
        torch.nn.functional.binary_cross_entropy_with_logits(network(texts), torch.tensor(labels).float()).backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        after_step(step + 1)
    network.requires_grad_(False)

    def log_odds(texts: Texts) -> np.ndarray:
        batches = [network(texts[start : start + 256]) for start in range(0, len(texts), 256)]
        return np.concatenate(batches).astype(float)

    return log_odds


def _rmse(estimate: np.ndarray, truth: np.ndarray) -> float:
    return float(np.sqrt(np.mean((estimate - truth) ** 2)))


def additive(seed: int, steps: int, after_step: AfterStep = lambda done: None) -> Iterator[Result]:
    """The experiment that trains four models on labels whose log-odds are a sum of word scores.

    The results say whether each model adds up the repeats of a word, and whether a linear surrogate or a SLALOM
    describes it better.
    """
    rng = derive_rng(seed, "additive")
    size = len(COEFFICIENTS)

    def draw(count: int) -> Texts:
        lengths = rng.binomial(_MAX_WORDS, 0.5, count).clip(min=1)
        return np.split(rng.choice(size, lengths.sum(), p=FREQUENCIES / FREQUENCIES.sum()), lengths.cumsum()[:-1])

    for family in ("bert", "distilbert", "gpt2", "bag_of_words"):
        model = _train(family, lambda counts: counts @ COEFFICIENTS, size, draw, steps, seed, after_step)
        once, often = model([np.full(repeats, _PERFECT) for repeats in (1, _MAX_WORDS)])
        yield family, "log_odds_once", once
        yield family, "log_odds_30_times", often
        yield family, "share_of_additive_rise", (often - once) / (COEFFICIENTS[_PERFECT] * (_MAX_WORDS - 1))
        texts = draw(3000)
        counts, answers = count_rows(texts, size), model(texts)
        fit, test = slice(2000), slice(2000, None)
        design = np.column_stack([counts, np.ones(len(counts))])
        linear = design[test] @ np.linalg.lstsq(design[fit], answers[fit])[0]
        yield family, "linear_mse", _rmse(linear, answers[test]) ** 2
        yield (
            family,
            "slalom_mse",
            _rmse(fit_slalom(counts[fit], answers[fit]).predict(counts[test]), answers[test]) ** 2,
        )
        yield family, "accuracy", float(np.mean((answers > 0) == (counts @ COEFFICIENTS > 0)))


def recovery(seed: int, steps: int, after_step: AfterStep = lambda done: None, size: int = 16) -> Iterator[Result]:
    """The experiment that trains a transformer on labels from a known SLALOM, and then fits a SLALOM to the
    transformer.

    The results say how close the fitted values, importances and outputs are to the known ones.
    """
    rng = derive_rng(seed, "recovery")
    values = rng.normal(0, 0.39, size)
    sizes = (np.abs(values) - np.abs(values).mean()) / np.abs(values).std()
    importances = 1.78 * (0.93 * sizes + np.sqrt(1 - 0.93**2) * rng.standard_normal(size))
    planted = Slalom(values, importances - importances.mean())

    def draw(count: int, longest: int = _MAX_WORDS) -> Texts:
        return [rng.integers(size, size=length) for length in rng.integers(1, longest + 1, count)]

    model = _train("distilbert", planted.predict, size, draw, 6 * steps, seed, after_step)
    short, test = draw(5000, 8), draw(1000)
    fitted = fit_slalom(count_rows(short, size), model(short))
    truth = planted.predict(count_rows(test, size))
    yield "distilbert", "model_logit_rmse", _rmse(model(test), truth)
    yield "distilbert", "surrogate_logit_rmse", _rmse(fitted.predict(count_rows(test, size)), truth)
    for name, estimate, true in (
        ("value", fitted.values, values),
        ("importance", fitted.importances, planted.importances),
    ):
        yield "distilbert", f"{name}_rmse", _rmse(estimate, true)
        yield "distilbert", f"{name}_correlation", float(np.corrcoef(estimate, true)[0, 1])


def range_of(metric: str) -> tuple[float | None, float | None]:
    """The lower and the upper bound of one of the experiments' metrics. None stands for no bound."""
    ranges = {"correlation": (-1, 1), "accuracy": (0, 1), "mse": (0, None), "rmse": (0, None)}
    return ranges.get(metric.rpartition("_")[2], (None, None))


EXPERIMENTS: dict[str, Callable[[int, int, AfterStep], Iterator[Result]]] = {"additive": additive, "recovery": recovery}
