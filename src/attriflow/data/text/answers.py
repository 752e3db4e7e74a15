"""Whether a response holds a gold answer.

- Only the answer counts, and not the reasoning in a block such as `<think>`.
- Whole words count, in a row: `Broncos won.` holds `the Broncos`, and `Bronco` does not.
- A letter must be chosen: `(A)` and `A, not B` hold `A`, and `A or B` and `A dog did it, so B` do not.
- Numbers match by value: `5.0` and `$5` hold `5`, and `-5`, `5.5`, `1/5`, `5,000` and `5th` do not.
- Signs and letters belong to an answer: `C` does not hold `C++`, nor `vitamin C` `vitamin A`.
- Scripts without spaces match within the text. Common Korean particles and endings may follow.
- An article or a mark must stand alone, in quotes, or after "Answer:".

The rule reads no meaning, and has these limits:

- Except for letters, a mention is enough: `not Paris` holds `Paris`, and `5 million` holds `5`.
- `5km` is not `5`, `Paris's` is not `Paris`, `five` is not `5`, and `1/2` is not `0.5`.
- A spreadsheet's cell that shows 50% holds `0.5`.
- A comma before three digits separates thousands, and before one or two it is a decimal comma. `1.000` is 1.
- Without spaces, part of a longer word matches. Runs of katakana and Chinese numerals stay whole.
"""

import re
import string
import unicodedata
from decimal import Decimal

from attriflow.data.text.choices import chosen_letter, is_given_alone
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


def holds_answer(response: str, answer: str) -> bool:
    """Whether the response has the answer's words in a row, or chooses it if it is one letter."""
    response, answer = _normalised(without_reasoning(response)), _normalised(without_reasoning(answer) or answer)
    if response == answer:
        return True
    wanted = _words(answer)
    if len(wanted) == 1 and re.fullmatch("[a-z]", wanted[0]):
        return chosen_letter(_spaced(response)) == wanted[0]
    if set(wanted) <= set(_ARTICLES):
        return is_given_alone(response, " ".join(wanted) or answer)
    if _HAN_NUMBER.fullmatch(number := "".join(wanted)):
        return number in _HAN_NUMBER.findall(response)
    # The dollar sign is ignored as punctuation, but no other currency may stand in for it.
    if "$" in answer and "$" not in response and any(unicodedata.category(c) == "Sc" for c in response):
        return False
    pattern = f"(?: (?:{'|'.join(_ARTICLES)}))* ".join(map(re.escape, _without_articles(wanted, answer)))
    ending = _KOREAN_ENDINGS if _script(wanted[-1][-1]) == "hangul" else ""
    return re.search(f" {pattern}{ending} ", f" {' '.join(_words(response))} ") is not None


def _without_articles(words: list[str], answer: str) -> list[str]:
    """Drop the articles, but not the A of "vitamin A" or "A-level"."""
    has_letter_a = words[-1] == "a" or re.search(r"\w A\b|\bA(?:[-.,&/]| and | or )", answer)
    return [word for word in words if word not in _ARTICLES or (word == "a" and has_letter_a)]


def _normalised(text: str) -> str:
    """Spell each character one way, and keep apart the numbers that NFKC alone would run together."""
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
    """Name the kind of character. A word ends where the kind changes, and each `single` is a word by itself."""
    category, name = unicodedata.category(character), unicodedata.name(character, "")
    if character.isascii() or category[0] in "PZ":
        return "other"
    if name.startswith(("HANGUL", "KATAKANA")):
        return "hangul" if name.startswith("HANGUL") else "katakana"
    return "single" if category[0] == "S" or is_unspaced(character) else "other"


def _spaced(text: str) -> str:
    """Put spaces between the words of scripts that have none, and leave only ASCII's punctuation."""
    pieces, before = [], "other"
    for character in re.sub(r"-([$£€¥])(?=\.?\d)", r"\1-", text.translate(_SPELLINGS)):
        category = unicodedata.category(character)
        if category[0] != "M":
            script = _script(character)
            if script != before or script == "single":
                pieces.append(" ")
            before = script
        pieces.append(";" if category[0] == "P" and not character.isascii() else character)
    return "".join(pieces)


def _words(text: str) -> list[str]:
    words = _WORD.findall(_spaced(text).casefold())
    return [re.sub(_NUMBER, lambda number: _by_value(number[0]), word, flags=re.VERBOSE) for word in words]


def _by_value(number: str) -> str:
    """Write equal numbers alike. Codes such as 007 and 1.2.3 stay as they are."""
    if re.match(r"0\d", number) or number.count(".") > 1:
        return number
    has_thousands = re.match(r"[1-9]\d{0,2}(,\d\d)*,\d{3}", number)
    value = Decimal(number.replace(",", "" if has_thousands else "."))
    if value == value.to_integral_value():
        return f"{value.to_integral_value():f}"
    # A spreadsheet shows 0.3 where it stores 0.30000000000000004.
    return f"{Decimal(f'{value:.{_FLOAT_DIGITS}g}').normalize():f}"
