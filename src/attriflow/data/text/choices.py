"""Finding answers that nearly every response would hold by accident: a letter, an article or a punctuation mark.

The chosen letter is the one alone on the first line; else the last one announced, as in "the answer is B" or "so B";
else the one that opens the response; else the only one in it. The article "a", the pronoun "I" and rejected letters
("not A") do not count.

The cues for letters are English, apart from "the answer is" in Chinese, Japanese and Korean. `A Paris`, without a mark
after the letter, reads as an article.
"""

import re

_LETTER = re.compile(r"(?<!\w)(?<!\w[-.&/])(?<!° )[A-Za-z](?![\w+#-]|[.&/]\w)")
_ANNOUNCES = r"(?:\b(?:answer|choice|option)\W*(?:is|be|:|=)|\\boxed|答 ?案 ?[是为為]?|答 ?え ?は?|正 ?解 ?は?|정답은?)"
_CONCLUDES = r"\b(?:so|therefore|thus|hence|pick|choose|go with)\W*(?:option\W*)?$"
_NO_NOUN = r"(?:is|appears|was|and|or|because|since|as|seems|fits|would be)\b"
_IS_WRONG = r"\?|: [Nn]o\b|\W{0,4}(?:is|was) ?(?:wrong|incorrect|false|not\b|nt\b)"
_LISTS_ANOTHER = r"\W{0,4}(?:(?:or|and)\W{1,4}[A-Z]\b|,\W{0,4}[A-Z]\b(?! (?!or |and )\w))"
_QUOTES = "[\"'`\u2018\u2019“”「」]"


def chosen_letter(response: str) -> str | None:
    """Find the one letter that the response chooses, in lower case. Apostrophes must have been deleted."""
    letters = [letter for letter in _LETTER.finditer(response) if _may_be_chosen(letter)]
    if not letters:
        return None
    first = letters[0]
    opens = not re.search(r"\w", response[: first.start()])
    # A base model goes on to write more questions and answers.
    if opens and re.match(r"[^\w\n]*\n", response[first.end() :]):
        return first[0].lower()
    single = [letter for letter in letters if not re.match(_LISTS_ANOTHER, response[letter.end() :])]
    if announced := list(filter(_is_announced, single)):
        return announced[-1][0].lower()
    repeats_the_options = re.search(rf"(?:\n|\w )\(?{re.escape(chr(ord(first[0]) + 1))}[.)] \w", response) is not None
    leads = opens and first in single and not repeats_the_options
    return first[0].lower() if leads or len({letter[0].lower() for letter in letters}) == 1 else None


def _before(letter: re.Match[str]) -> str:
    return letter.string[max(0, letter.start() - 40) : letter.start()]


def _is_announced(letter: re.Match[str]) -> bool:
    """Whether it follows "the answer is", or ends a sentence after a word such as "so"."""
    if re.search(rf"{_ANNOUNCES}\W*(?:option\W*)?$", _before(letter), re.IGNORECASE):
        return True
    ends_sentence = re.match(r"[)*]*(?:[.!\n]|$)", letter.string[letter.end() :])
    return bool(ends_sentence and re.search(_CONCLUDES, _before(letter), re.IGNORECASE))


def _may_be_chosen(letter: re.Match[str]) -> bool:
    """Leave out the article "a", the pronoun "I", and letters that the response rejects."""
    before, after = _before(letter), letter.string[letter.end() :]
    if re.search(r"(?:\bnot|\bisnt|不 是)[ (*]*(?:option )?$", before, re.IGNORECASE) or re.match(_IS_WRONG, after):
        return False
    if not re.match(rf" +(?!{_NO_NOUN})[\"*$]*[A-Za-z\d]", after):
        return True
    is_within_sentence = re.search(r"[\w,] +$", before) is not None
    return letter[0] not in "aiI" and (letter[0] != "A" or is_within_sentence)


def is_given_alone(response: str, answer: str) -> bool:
    """Whether the answer is in quotes, or ends a line that it opens or that announces it."""
    escaped = re.escape(answer)
    pattern = rf"{_QUOTES}{escaped}\.?{_QUOTES}|(?:\A|{_ANNOUNCES}:?)[ *]*{escaped}[ *]*\.?$"
    return re.search(pattern, response, re.IGNORECASE | re.MULTILINE) is not None
