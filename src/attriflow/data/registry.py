"""The list of all sources of data, with what the other packages need to know about each.

A source's module defines `read(path, settings)`. It also defines `download(folder, settings)` if the data can be
fetched and its files are not listed in `pinned.csv`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Literal


@dataclass(frozen=True)
class Source:
    """One value of a data set's config key `source`, such as `table`, `hub` or `imdb`, and how its data is obtained."""

    name: str
    module: str
    """The name of the module in `attriflow.data.sources` that reads this source."""
    inputs: Literal["text", "image"] = "text"
    labels: tuple[str, ...] = ()
    """The default class names, for a source that is one particular data set of labelled texts. Else empty."""
    defaults: Mapping[str, object] = field(default_factory=dict)
    """The source's defaults for the other keys of a data set's config."""
    reads_tables: bool = False
    """Whether the data is read from tables such as CSV files, so that rationales can be taken from further columns."""
    has_answers: bool = False
    """Whether each input comes with the right response."""
    needs: Literal["path", "id", None] = None
    """The config key that must say where the data is, if any must. A `path` can always replace an `id`."""
    has_marks: bool = False
    """Whether the data comes with annotations of which words matter. `defaults` then lists those under `references`."""
    is_test_only: bool = False
    """Whether every example of this source is test data, so that no method can be tuned on it."""
    may_repeat_pictures: bool = True
    """Whether pictures must be compared to find copies. False if each is rendered from its own random scene, where
    comparing would take minutes and find none."""
    document_in_id: str | None = None
    """For a table whose ids begin with the name of the example's document, the character that ends that name.

    With `#`, the id `123.jpg#4r1n` belongs to the document `123.jpg`.
    """
    download: Literal["whole", "by_split", "pinned", None] = "whole"
    """How the data is fetched. `whole`: by the module's `download`. `by_split`: that function also takes the splits in
    use, and keeps no others. `pinned`: the files are listed in `pinned.csv`. None: there is no download."""
    tokenizer: str | None = None
    """For a benchmark that is defined in one model's tokens, that model's id. The module's `read` then takes the
    tokenizer as a third argument."""
    shares_download_of: str | None = None
    """The name of the source whose download this one reads. A study fetches those files once for all data sets."""
    hub_id: str | None = None
    """For a built-in data set that is fetched from the Hugging Face Hub, its id there, such as `stanfordnlp/imdb`."""
    manual: str | None = None
    """For a source without a direct download, the sentence that tells the user how to get its files."""
    part: str | None = None
    """If the download is only a part of the published data set: which part, as in "3 of its 7 files"."""
    classifier_hook: str | None = None
    """A module, such as `models.funnybirds` in `attriflow`, whose `adapt(classifier)` sets a model up as this benchmark
    does, for example to take unnormalised pixels. None if there is nothing to set up."""

    @property
    def is_one_text(self) -> bool:
        """Whether each example of this source is one text with a label, whatever a config says."""
        return bool(self.labels)

    def load(self) -> ModuleType:
        """Import the module that reads this source."""
        return import_module(f"attriflow.data.sources.{self.module}")

    @property
    def manual_folder(self) -> Path:
        """The folder `data/NAME` below the working directory, for the files that a user must download by hand.

        They are found there without a `path` in the config.
        """
        return Path("data", self.name).resolve()


def _marked_reference(name: str, description: str) -> dict[str, object]:
    """Config defaults under which explanations are compared with the words that the data set itself marks as important.

    `name` is the entry's key in `references`.
    """
    return {"references": {name: {"kind": "marked", "description": description}}}


_TRIGGER = _marked_reference("trigger", "the inserted word, which alone decides the label")
_HATEXPLAIN = _marked_reference("human", "words that half or more of the crowd workers marked (Mathew et al. 2021)")
_YELP_HAT = _marked_reference("human", "words that every crowd worker marked (Sen et al. 2020)")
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
"""The config defaults of the sources `blimp` and `ioi`."""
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
    Source("yelp_hat", "yelp_hat", labels=_SENTIMENT, defaults=_YELP_HAT, has_marks=True, download="pinned",
           part="three of Yelp-HAT's seven files, without its longest reviews"),
    Source("squad", "squad", defaults=_SQUAD, has_answers=True, has_marks=True, download="by_split",
           hub_id="rajpurkar/squad", is_test_only=True),
    Source("xquad", "squad", defaults=_SQUAD, has_answers=True, has_marks=True, download="pinned", is_test_only=True),
    Source("hotpotqa_sample", "table", defaults=_HOTPOTQA, reads_tables=True, download="pinned",
           part="the first 50 questions of HotpotQA's distractor development set"),
    Source("esnli", "table", defaults=_ESNLI, reads_tables=True, document_in_id="#", download="pinned",
           part="the part of e-SNLI that the LiTEx data set holds"),
    *(Source(name, "linguistic", defaults=LINGUISTIC, has_answers=True, has_marks=True, download="pinned",
             tokenizer=_GPT2, is_test_only=True) for name in ("blimp", "ioi")),
    Source("imagenet_sample", "imagenet_sample", "image", download="pinned", is_test_only=True,
           part="one photo of every tenth ImageNet class, and not ImageNet's validation set"),
    Source("image_folder", "image_folder", "image", needs="path", download=None),
    Source("image_hub", "hub", "image", needs="id", download="by_split"),
    Source("funnybirds", "funnybirds", "image", download="by_split", may_repeat_pictures=False,
           classifier_hook="models.funnybirds"),
    Source("skimage", "photos", "image", download=None, is_test_only=True),
)}
# fmt: on
LEXICON = SOURCES["vader_amazon"]
"""The data set whose download, the vaderSentiment archive, also holds the sentiment lexicon for `kind: lexicon`."""
