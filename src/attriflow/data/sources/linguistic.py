"""The linguistic-evidence benchmark of Ferrando et al. (arXiv 2305.12535), on BLiMP and on IOI.

A model continues a prefix with the right word or a wrong one, the foil. Grammar says which earlier words, the evidence,
decide it. The authors define the rows that count, and their evidence, in GPT-2's tokens.

Each file is a set of sentences. The sets are fixed parts of the benchmark, and not a random sample, so the statistics
do not cluster examples by set. They do cluster the examples that share a prefix.
"""

from pathlib import Path
from typing import TYPE_CHECKING

from attriflow.data import pinned
from attriflow.data.config import Dataset
from attriflow.data.readers.tables import Row, read_rows
from attriflow.data.readers.textfile import find_file
from attriflow.data.records import Corpus, Record
from attriflow.data.text.words import Span, check_text

if TYPE_CHECKING:
    from tokenizers import Tokenizer

_PREFIX, _RIGHT, _FOIL = "one_prefix_prefix", "one_prefix_word_good", "one_prefix_word_bad"
_DISTRACTORS = "distractor_agreement_relational_noun"
"""The BLiMP file whose column `target_phrase` includes the distracting noun. The word that decides the continuation is
therefore taken from its column `target`."""


def read(path: Path, settings: Dataset, tokenizer: "Tokenizer") -> Corpus:
    """Read the BLiMP or IOI files as test examples. An example's id is its file's stem, a slash, and its row from 0."""
    corpus = Corpus([], settings.class_names)
    names = [file.name for file in pinned.list_files(settings.source)]
    for file in [find_file(path, name) for name in names] if path.is_dir() else [path]:
        for number, row in enumerate(read_rows(file, [_PREFIX, _RIGHT, _FOIL, "target"], ["target_phrase"])):
            text, right, foil = (check_text(row.text(name), row.place).strip() for name in (_PREFIX, _RIGHT, _FOIL))
            if _token_ids(f" {right}", tokenizer)[0] == _token_ids(f" {foil}", tokenizer)[0]:
                corpus.left_out["whose word and foil begin with the same token"] += 1
            elif not (spans := _evidence_spans(text, _evidence(row, file.stem), tokenizer)):
                corpus.left_out["without evidence in the prefix"] += 1
            else:
                extra = {"answers": [right], "foil": foil, "marked_spans": spans}
                corpus.records.append(Record(f"{file.stem}/{number}", 0, text, split="test", extra=extra))
    return corpus


def _token_ids(text: str, tokenizer: "Tokenizer") -> list[int]:
    return tokenizer.encode(text, add_special_tokens=False).ids


def _evidence(row: Row, subset: str) -> str:
    """The words of the prefix that decide the continuation."""
    has_phrase = "target_phrase" in row.cells and subset != _DISTRACTORS
    return row.text("target_phrase" if has_phrase else "target").strip()


def _evidence_spans(text: str, evidence: str, tokenizer: "Tokenizer") -> list[Span]:
    """For each token of the words `evidence`, the character span of its first occurrence in `text`.

    The result is empty if `text` lacks one of those tokens.
    """
    if not evidence:
        return []
    prefix = tokenizer.encode(text, add_special_tokens=False)
    evidence_ids = _token_ids(evidence, tokenizer)
    if prefix.ids[: len(evidence_ids)] != evidence_ids:
        evidence_ids = _token_ids(f" {evidence}", tokenizer)
    if not set(evidence_ids) <= set(prefix.ids):
        return []
    return sorted({prefix.offsets[prefix.ids.index(token)] for token in evidence_ids})
