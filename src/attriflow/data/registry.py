"""Every source of data, and what the rest of attriflow needs to know about it.

A source's module defines `read(path, settings)`, and `download(folder, settings)` if it can be fetched
and is not `pinned`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Literal


@dataclass(frozen=True)
class Source:
    """A kind of data that a study can name as its `source`."""

    name: str
    module: str
    """Its module in `attriflow.data.sources`."""
    inputs: Literal["text", "image"] = "text"
    labels: tuple[str, ...] = ()
    """The default names of its classes, if it is one particular data set of texts."""
    defaults: Mapping[str, object] = field(default_factory=dict)
    """Its own defaults for a data set's other keys."""
    reads_tables: bool = False
    """Its `path` is a table, whose other columns a reference can read."""
    has_answers: bool = False
    """Its inputs come with the right response."""
    needs: Literal["path", "id", None] = None
    """The key without which it has nothing to read. A `path` always does instead of an `id`."""
    has_marks: bool = False
    """Its texts come with marked words, which its `defaults` then name as a reference."""
    may_repeat_pictures: bool = True
    """False if each picture is rendered from its own random scene. Comparing them would take minutes and find none."""
    document_in_id: str | None = None
    """For a table: the character that ends the name of an example's source document, with which its id begins."""
    download: Literal["whole", "by_split", "pinned", None] = "whole"
    """With `by_split`, its `download` also takes the splits that are used, and keeps no others. The files of one that
    is `pinned` are listed in `pinned.csv`."""
    tokenizer: str | None = None
    """The model in whose tokens a benchmark is defined. Its `read` then takes that tokenizer too."""
    shares_download_of: str | None = None
    """The source whose files it reads. They are fetched once for all the data sets of a study."""
    hub_id: str | None = None
    manual: str | None = None
    """How to get it, if it has no direct download."""
    classifier_hook: str | None = None
    """A module below `attriflow`, whose `adapt(classifier)` applies the benchmark's own conventions."""

    @property
    def is_one_text(self) -> bool:
        """Whether each of its examples is one text with a label, whatever a config says."""
        return bool(self.labels)

    def load(self) -> ModuleType:
        return import_module(f"attriflow.data.sources.{self.module}")

    @property
    def manual_folder(self) -> Path:
        """Where a manual download is looked for, so that no config needs editing."""
        return Path("data", self.name).resolve()


def _own_marks(name: str, description: str) -> dict[str, object]:
    return {"references": {name: {"kind": "marked", "description": description}}}


_TRIGGER = _own_marks("trigger", "the inserted word, which alone decides the label")
_HATEXPLAIN = _own_marks("human", "words that half or more of the crowd workers marked (Mathew et al. 2021)")
_YELP_HAT = _own_marks("human", "words that every crowd worker marked (Sen et al. 2020)")
_SENTIMENT = ("negative", "positive")
_GET_FAKEDDIT = "Get its TSV files from the link in the README of github.com/entitize/Fakeddit"
_SQUAD = {
    "task": "generate",
    "fields": ["context", "question"],
    "explained_fields": ["context"],
    "unit": "sentence",
    "references": {"answer": {"kind": "marked", "description": "the answer's place, as crowdworkers marked it"}},
}
_ESNLI = {
    "fields": ["premise", "hypothesis"],
    "columns": {"id": "pairID", "label": "gold_label"},
    "labels": ["contradiction", "entailment", "neutral"],
    "references": {
        "highlights": {
            "kind": "positions",
            "columns": {"premise": "Sentence1_Highlighted", "hypothesis": "Sentence2_Highlighted"},
            "description": "words that crowd workers highlighted (Camburu et al. 2018)",
        }
    },
}
_HOTPOTQA = {
    "task": "generate",
    "fields": ["context", "question"],
    "explained_fields": ["context"],
    "unit": "passage",
    "columns": {"id": "_id", "response": "answer", "evidence": "supporting_facts"},
}
LINGUISTIC = {
    "task": "generate",
    "prompt": "{text}",
    "unit": "token",
    "test": None,
    "references": {"grammar": {"kind": "marked", "description": "the words that decide it (Ferrando et al. 2023)"}},
}
_GPT2 = "openai-community/gpt2"
# fmt: off
SOURCES = {source.name: source for source in (
    Source("table", "table", reads_tables=True, needs="path", download=None),
    Source("hub", "hub", needs="id", download="by_split"),
    Source("vader_amazon", "vader", labels=_SENTIMENT, shares_download_of="vader_amazon"),
    Source("planted_trigger", "planted_trigger", labels=("no", "yes"), defaults=_TRIGGER, has_marks=True,
           shares_download_of="vader_amazon"),
    Source("amazon_polarity", "hub", labels=_SENTIMENT, download="by_split", hub_id="fancyzhx/amazon_polarity"),
    Source("imdb", "hub", labels=_SENTIMENT, download="by_split", hub_id="stanfordnlp/imdb"),
    Source("hatexplain", "hatexplain", labels=("normal", "hate"), defaults=_HATEXPLAIN, has_marks=True,
           download="pinned"),
    Source("fakeddit", "fakeddit", labels=("fake", "true"), download=None, manual=_GET_FAKEDDIT),
    Source("yelp_hat", "yelp_hat", labels=_SENTIMENT, defaults=_YELP_HAT, has_marks=True, download="pinned"),
    Source("squad", "squad", defaults=_SQUAD, has_answers=True, has_marks=True, download="by_split",
           hub_id="rajpurkar/squad"),
    Source("xquad", "squad", defaults=_SQUAD, has_answers=True, has_marks=True, download="pinned"),
    Source("hotpotqa_sample", "table", defaults=_HOTPOTQA, reads_tables=True, download="pinned"),
    Source("esnli", "table", defaults=_ESNLI, reads_tables=True, document_in_id="#", download="pinned"),
    *(Source(name, "linguistic", defaults=LINGUISTIC, has_answers=True, has_marks=True, download="pinned",
             tokenizer=_GPT2) for name in ("blimp", "ioi")),
    Source("imagenet_sample", "imagenet_sample", "image", download="pinned"),
    Source("image_folder", "image_folder", "image", needs="path", download=None),
    Source("image_hub", "hub", "image", needs="id", download="by_split"),
    Source("funnybirds", "funnybirds", "image", download="by_split", may_repeat_pictures=False,
           classifier_hook="models.funnybirds"),
    Source("skimage", "photos", "image", download=None),
)}
# fmt: on
LEXICON = SOURCES["vader_amazon"]
"""The source whose archive also holds the words of a `lexicon` reference."""
