"""A file gives its own text, or a message that names the doubt."""

import pytest

from attriflow import AttriflowError
from attriflow.data.readers.textfile import read_text
from attriflow.errors import AttriflowWarning

RUSSIAN = "Телефон очень хороший, и батарея держит долго;1\r\nЭкран треснул через неделю;0\r\n"  # noqa: RUF001
FRENCH = "Le téléphone est très réussi, et l\u2019écran aussi;1\r\nLa batterie a lâché dès le début;0\r\n"
POLISH = "Telefon działa świetnie, a bateria długo trzyma;1\r\nEkran pękł już po tygodniu;0\r\n"
JAPANESE = "この電話はとても良くて、電池も長持ちします;1\r\n画面が一週間で割れました;0\r\n"
CHINESE = "这个手机非常好用。电池也很耐用;1\r\n屏幕一个星期就坏了。没有人回复;0\r\n"
LEGACY = [
    (RUSSIAN, "cp1251"),
    (FRENCH, "cp1252"),
    (POLISH, "cp1250"),
    (JAPANESE, "shift_jis"),
    (CHINESE, "gbk"),
]
UNICODE = [(rows, name) for rows in (RUSSIAN, CHINESE) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le")]


def read(tmp_path, content):
    (tmp_path / "a.csv").write_bytes(content)
    return read_text(tmp_path / "a.csv")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("rows", "encoding"), LEGACY + UNICODE, ids=[name for _, name in LEGACY + UNICODE])
def test_a_small_file_gives_its_own_text(tmp_path, rows, encoding):
    text = f"text;label\r\n{rows}"
    assert read(tmp_path, text.encode(encoding)) == text


def test_another_script_far_down_an_english_file_decides_its_encoding(tmp_path):
    text = "text;label\r\n" + "plain words;1\r\n" * 100_000 + RUSSIAN * 50
    assert read(tmp_path, text.encode("cp1251")) == text


@pytest.mark.parametrize("text", ["BMI,text\n1,fine\n", "text\n+AGE- and ~{<:~}\n", ""])
def test_utf_8_is_not_taken_for_a_format_that_it_resembles(tmp_path, text):
    assert read(tmp_path, text.encode()) == text


def test_two_equally_likely_readings_are_both_named(tmp_path):
    with pytest.warns(AttriflowWarning, match="cp1252 gives 'MŸller' where mac-roman gives 'Müller'"):
        read(tmp_path, "id,text\nr0,the phone is awful today\nr1,so Müller said\n".encode("mac-roman"))


@pytest.mark.parametrize(("content", "line"), [(RUSSIAN.encode() + b"caf\xe9", 3), (b"caf\xe9\n" + FRENCH.encode(), 1)])
def test_utf_8_with_a_stray_byte_is_refused_and_not_garbled(tmp_path, content, line):
    with pytest.raises(AttriflowError, match=f"line {line}: the file mixes encodings"):
        read(tmp_path, content)


@pytest.mark.filterwarnings("ignore::attriflow.errors.AttriflowWarning")
@pytest.mark.parametrize("form", ["{}", "A {} plot\r\n", "text,label\r\n{},positive\r\n", "id,text\n007,NA\nd,{}\n"])
@pytest.mark.parametrize("words", ["naïve", "jalapeño", "è", "à", "déjà", "Più però è", "¡Qué niño!", "“x”", "ÀÉÎÓÚ"])
def test_a_few_western_accents_are_read_as_windows_1252(tmp_path, form, words):
    assert read(tmp_path, form.format(words).encode("cp1252")) == form.format(words)


def test_a_likelier_reading_that_is_not_sure_is_named(tmp_path):
    with pytest.warns(AttriflowWarning, match="cp1252 gives 'naïve' where cp1250 gives 'naďve'. The first is used"):
        assert read(tmp_path, b"A na\xefve plot") == "A naïve plot"


def test_a_picture_is_refused(tmp_path):
    with pytest.raises(AttriflowError, match="is not a text file"):
        read(tmp_path, b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR")
