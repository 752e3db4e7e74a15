"""Deciding whether a model's response holds the right answer.

- Only the answer counts, and not the reasoning in a block such as `<think>`.
- Whole words count, in a row: `Broncos won.` holds `the Broncos`, and `Bronco` does not.
- A letter must be chosen: `(A)` and `A, not B` hold `A`, and `A or B` and `A dog did it, so B` do not.
- Numbers match by value: `5.0` and `$5` hold `5`, and `-5`, `5.5`, `1/5`, `5,000` and `5th` do not.
- Signs and letters belong to an answer: `C` does not hold `C++`, nor `vitamin C` `vitamin A`.
- Scripts without spaces match within the text. Common Korean particles and endings may follow.
- An answer that is only an article or a punctuation mark must stand alone, in quotes, or after "Answer:".

The rule reads no meaning, and has these limits:

- Except for letters, a mention is enough: `not Paris` holds `Paris`, and `5 million` holds `5`.
- `5km` is not `5`, `Paris's` is not `Paris`, `five` is not `5`, and `1/2` is not `0.5`.
- An answer that a spreadsheet shows as 50% is read as `0.5`.
- A comma before three digits separates thousands, and before one or two it is a decimal comma. `1.000` is 1.
- Without spaces, part of a longer word matches. Runs of katakana and Chinese numerals stay whole.
- The cues for letters are English, apart from "the answer is" in Chinese, Japanese and Korean.
- `A Paris`, without a mark after the letter, reads as an article.
"""

import re
import string
import unicodedata
from decimal import Decimal

from attriflow.data.text.reasoning import without_reasoning
from attriflow.data.text.words import is_unspaced

_ARTICLES = ("a", "an", "the")
_LETTER = rf"[^\s\d{re.escape(string.punctuation)}]"
_NUMBER = r"""(?:
      [1-9]\d{0,2} (?:,\d\d)* (?:,\d{3})+ (?!\d) (?:\.\d+)?    # 1,000.5, and India's 1,00,000
    | (?<!\d,) \d+ , \d{1,3} (?!,?\d)                          # 5,5, but not the list 1,2,3
    | \d+ (?:\.\d+)* (?:e[-+]?\d{1,3}(?!\w))?                  # 5, 5.5, 1e-05, and the version 1.2.3
    | (?<![\w.)]) \.\d+                                        # .5, but not No.5
)"""
_WORD = re.compile(
    rf"""
    (?: (?<![\w%)\]-]) - (?=\.?\d) )?                          # A minus, but not the dash of 1990-1995
    (?: {_NUMBER} (?: (?:[/:]|\^-?) {_NUMBER} )* | {_LETTER} )+  # 1/5, 5:30 and 10^5 are one word each
    (?: (?<=[a-z]) (?: \+\+ | [+\#](?!\w) ) | (?<=\b[a-z]) -(?![\w-]) )?  # C++, C# and B-
    """,
    re.VERBOSE,
)
_HAN_NUMBER = re.compile("[\u3007零一二两三四五六七八九十百千万萬亿億]+")
_KOREAN_ENDINGS = (
    "(?:은|는|이|가|을|를|의|에|에서|에게|께서|와|과|도|만|로|으로|부터|까지|보다|처럼|라고|라는|란|랑|나|며|고|인|임"
    "|다|요|야|죠|예요|입니다|(?:였|었)(?:다|습니다|어요)){0,3}"
)
# Apostrophes go without a trace. Then come the minus signs, the fraction slash, and Arabic's separators in numbers.
_SPELLINGS = str.maketrans("\u2212\u2013\u2010\u2044\u066b\u066c", "---/.,", "'\u2019")
_FLOAT_DIGITS = 15

# For answers that nearly every response would hold by accident: a letter, an article or a punctuation mark.
_OPTION_LETTER = re.compile(r"(?<!\w)(?<!\w[-.&/])(?<!° )[A-Za-z](?![\w+#-]|[.&/]\w)")
_ANNOUNCES = r"(?:\b(?:answer|choice|option)\W*(?:is|be|:|=)|\\boxed|答 ?案 ?[是为為]?|答 ?え ?は?|正 ?解 ?は?|정답은?)"
_CONCLUDES = r"\b(?:so|therefore|thus|hence|pick|choose|go with)\W*(?:option\W*)?$"
_NO_NOUN = r"(?:is|appears|was|and|or|because|since|as|seems|fits|would be)\b"
_IS_WRONG = r"\?|: [Nn]o\b|\W{0,4}(?:is|was) ?(?:wrong|incorrect|false|not\b|nt\b)"
_LISTS_ANOTHER = r"\W{0,4}(?:(?:or|and)\W{1,4}[A-Z]\b|,\W{0,4}[A-Z]\b(?! (?!or |and )\w))"
_QUOTES = "[\"'`\u2018\u2019“”「」]"


def holds_answer(response: str, answer: str) -> bool:
    """Whether `response` contains the words of `answer` consecutively.

    An answer that is a single letter is a multiple-choice option, which the response must choose and not just mention.
    """
    response = _normalised(without_reasoning(response))
    answer = _normalised(without_reasoning(answer) or answer)
    if response == answer:
        return True
    answer_words = _words(answer)
    if len(answer_words) == 1 and re.fullmatch("[a-z]", answer_words[0]):
        return _chosen_letter(_spaced(response)) == answer_words[0]
    if set(answer_words) <= set(_ARTICLES):
        return _is_given_alone(response, " ".join(answer_words) or answer)
    if _HAN_NUMBER.fullmatch(number := "".join(answer_words)):
        return number in _HAN_NUMBER.findall(response)
    # The dollar sign is ignored as punctuation, but no other currency may stand in for it.
    if "$" in answer and "$" not in response and any(unicodedata.category(c) == "Sc" for c in response):
        return False
    pattern = f"(?: (?:{'|'.join(_ARTICLES)}))* ".join(map(re.escape, _without_articles(answer_words, answer)))
    ending = _KOREAN_ENDINGS if _script(answer_words[-1][-1]) == "hangul" else ""
    return re.search(f" {pattern}{ending} ", f" {' '.join(_words(response))} ") is not None


def _without_articles(words: list[str], answer: str) -> list[str]:
    """The answer's words without their articles. The A of "vitamin A" or "A-level" stays."""
    has_letter_a = words[-1] == "a" or re.search(r"\w A\b|\bA(?:[-.,&/]| and | or )", answer)
    return [word for word in words if word not in _ARTICLES or (word == "a" and has_letter_a)]


def _normalised(text: str) -> str:
    """The text with one spelling for each character and digit. Numbers that NFKC would run together are kept apart."""
    text = re.sub(r"(?<=\d)(?=[⁻⁰¹²³⁴-⁹])", "^", text)
    text = re.sub(r"(?i)(?:[负負]|\bminus |\bnegative )(?=\d)", " -", text).replace("√", "sqrt")
    text = re.sub(r"\b(?:[A-Z]\.){2,}", lambda initials: initials[0].replace(".", "") + ".", text)
    text = re.sub("(?=[¼-¾⅐-⅞])", " ", text)
    text = re.sub("(?<![\uff10-\uff19])\uff0c", ", ", text)  # Chinese puts no space after the commas of a list.
    text = re.sub(r"(?<=\d)(?:[\u00a0\u2009\u202f]|\{,\}| (?=0))(?=\d{3}(?!\d))", ",", text)
    text = re.sub(r"\\[dt]?frac\{(\d+)\}\{(\d+)\}", r"\1/\2", text)
    text = re.sub(r"(?<=\d)[万萬]", "e4 ", re.sub(r"(?<=\d)[亿億]", "e8 ", text))
    visible = (c for c in unicodedata.normalize("NFKC", text) if unicodedata.category(c) != "Cf")
    return "".join(str(unicodedata.decimal(c, c)) for c in visible).strip()


def _script(character: str) -> str:
    """A character's kind, for finding where words end: `hangul`, `katakana`, `single` or `other`.

    A word ends where the kind changes. Each `single`, such as a symbol or a Chinese character, is a word by itself.
    """
    category, name = unicodedata.category(character), unicodedata.name(character, "")
    if character.isascii() or category[0] in "PZ":
        return "other"
    if name.startswith(("HANGUL", "KATAKANA")):
        return "hangul" if name.startswith("HANGUL") else "katakana"
    return "single" if category[0] == "S" or is_unspaced(character) else "other"


def _spaced(text: str) -> str:
    """The text with spaces between the words of scripts that have none, and with only ASCII punctuation."""
    pieces = []
    previous_script = "other"
    for character in re.sub(r"-([$£€¥])(?=\.?\d)", r"\1-", text.translate(_SPELLINGS)):
        category = unicodedata.category(character)
        if category[0] != "M":
            script = _script(character)
            if script != previous_script or script == "single":
                pieces.append(" ")
            previous_script = script
        pieces.append(";" if category[0] == "P" and not character.isascii() else character)
    return "".join(pieces)


def _words(text: str) -> list[str]:
    words = _WORD.findall(_spaced(text).casefold())
    return [re.sub(_NUMBER, lambda number: _by_value(number[0]), word, flags=re.VERBOSE) for word in words]


def _by_value(number: str) -> str:
    """A number written in one standard way, so that equal numbers match. Codes such as 007 and 1.2.3 stay unchanged."""
    if re.match(r"0\d", number) or number.count(".") > 1:
        return number
    has_thousands = re.match(r"[1-9]\d{0,2}(,\d\d)*,\d{3}", number)
    value = Decimal(number.replace(",", "" if has_thousands else "."))
    if value == value.to_integral_value():
        return f"{value.to_integral_value():f}"
    # A spreadsheet shows 0.3 where it stores 0.30000000000000004.
    return f"{Decimal(f'{value:.{_FLOAT_DIGITS}g}').normalize():f}"


def _chosen_letter(response: str) -> str | None:
    """The multiple-choice letter that the response chooses, in lower case, or None. The caller must delete apostrophes.

    It is the letter that stands alone on the first line; else the last one announced, as in "the answer is B" or "so
    B"; else the one that opens the response; else the only one in it.
    """
    letters = [letter for letter in _OPTION_LETTER.finditer(response) if _may_be_chosen(letter)]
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


def _text_before(letter: re.Match[str]) -> str:
    return letter.string[max(0, letter.start() - 40) : letter.start()]


def _is_announced(letter: re.Match[str]) -> bool:
    """Whether a letter follows "the answer is", or ends a sentence after a word such as "so"."""
    if re.search(rf"{_ANNOUNCES}\W*(?:option\W*)?$", _text_before(letter), re.IGNORECASE):
        return True
    ends_sentence = re.match(r"[)*]*(?:[.!\n]|$)", letter.string[letter.end() :])
    return bool(ends_sentence and re.search(_CONCLUDES, _text_before(letter), re.IGNORECASE))


def _may_be_chosen(letter: re.Match[str]) -> bool:
    """Whether a lone letter may be a choice: it is not the article "a", the pronoun "I", or rejected, as in "not A"."""
    before = _text_before(letter)
    after = letter.string[letter.end() :]
    if re.search(r"(?:\bnot|\bisnt|不 是)[ (*]*(?:option )?$", before, re.IGNORECASE) or re.match(_IS_WRONG, after):
        return False
    if not re.match(rf" +(?!{_NO_NOUN})[\"*$]*[A-Za-z\d]", after):
        return True
    is_within_sentence = re.search(r"[\w,] +$", before) is not None
    return letter[0] not in "aiI" and (letter[0] != "A" or is_within_sentence)


def _is_given_alone(response: str, answer: str) -> bool:
    """Whether the response has `answer` in quotes, as its whole first line, or at a line's end after words such as
    "Answer:"."""
    escaped = re.escape(answer)
    pattern = rf"{_QUOTES}{escaped}\.?{_QUOTES}|(?:\A|{_ANNOUNCES}:?)[ *]*{escaped}[ *]*\.?$"
    return re.search(pattern, response, re.IGNORECASE | re.MULTILINE) is not None
