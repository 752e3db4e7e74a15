import json
import re
import subprocess
import sys

import pytest
import tiny
from studies import ROOT, Study

import attriflow
from attriflow.cli import main


@pytest.fixture
def explain(models):
    return [
        "explain",
        "--model",
        str(tiny.text_folder(models, "llama")),
        "--prompt",
        r"Review: {text}\nSentiment:",
        "--labels",
        "negative,positive",
    ]


def test_help_and_import_load_no_torch():
    code = "import sys, attriflow.cli as c; c.main(['list']); c.build_parser().format_help()"
    code += "; sys.exit('torch' in sys.modules)"
    assert (
        "slalom_eff" in subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout
    )


def test_explain_prints_json_words_and_a_page(explain, load, tmp_path, capsys):
    (tmp_path / "a.csv").write_text("Review;x\n" + "".join(f"{text} <b>;1\n" for text in tiny.TEXTS * 14))
    assert (
        main(
            [
                *explain,
                "--input",
                str(tmp_path / "a.csv"),
                "--column",
                "review",
                "--json",
                "--html",
                str(tmp_path / "a.html"),
            ]
        )
        == 0
    )
    rows = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    (expected,) = attriflow.explain(load(), [f"{tiny.TEXTS[-1]} <b>"])
    assert (
        len(rows) == 70
        and " ".join(rows[0]) == "method signed words spans scores target output rest residual details fields response"
    )
    assert rows[-1]["scores"] == pytest.approx(expected.scores, abs=1e-4)
    assert (tmp_path / "a.html").read_text().count("&lt;b&gt;") == 70 and "&lt;b&gt;" in expected._repr_html_()
    assert main([*explain, "--text", "[red]great\x1b", "--method", "word_length"]) == 0
    assert "[red]great\ufffd[+11.00]" in capsys.readouterr().out


def test_explain_takes_fields_pairs_chats_and_responses(models, tmp_path, capsys):
    def shown(family, *arguments):
        assert main(["explain", "--model", str(tiny.text_folder(models, family)), *map(str, arguments)]) == 0
        return capsys.readouterr().out

    fields = ["--prompt", "{a} / {b}", "--field", "a=Great phone. Poor screen.", "--field", "b=today"]
    found = shown("llama", *fields, "--response", " quite poor", "--span", "7:11", "--unit", "sentence", "--only", "a")
    assert re.match(r"response:  quite\u00ab poor\u00bb .*\na: Great phone.\[.*\] Poor screen.\[.*\]\nb: today", found)
    assert json.loads(shown("bert", "--pair", "great", "poor", "--json"))["fields"] == ["text", "text_pair"]
    (tmp_path / "chat.json").write_text('[{"role": "user", "content": "great"}]')
    assert json.loads(shown("llama", "--chat", tmp_path / "chat.json", "--generate", "--json"))["response"]
    (tmp_path / "a.csv").write_text("a,b,right,wrong\nthe,phone,was,and\n")
    shown(
        "gpt2",
        *fields[:2],
        "--input",
        tmp_path / "a.csv",
        "--response-column",
        "right",
        "--foil-column",
        "wrong",
        "--html",
        tmp_path / "a.html",
    )
    assert "<u> was</u></b></span>, and not <i> and</i>" in (tmp_path / "a.html").read_text()


def test_explain_gives_images_heat_maps(models, tmp_path):
    tiny.picture(0).save(tmp_path / "a.png")
    arguments = ["--image", str(tmp_path / "a.png"), "--html", str(tmp_path / "a.html")]
    assert main(["explain", "--model", str(tiny.image_folder(models, "vit")), *arguments]) == 0
    assert (tmp_path / "a.html").read_text().count('alt="Heat map') == 2  # Of regions, and of single pixels.


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--text", "a", ""], "--text 2: the text is empty"),
        (["--input", "absent.csv"], "absent.csv does not exist"),
        (["--text", "a", "--method", "omen"], "Did you mean 'omenn'"),
        (["--text", "a", "--option", "product"], "has no value"),
        (["--text", "a", "--dtype", "half"], "Unknown dtype"),
        (["--text", "a", "--device", "tpu"], "cannot be used"),
        (["--text", "a", "--adapter", "."], "no adapter_config.json"),
        (["--text", "a", "--labels", "one"], "two or more"),
        (["--text", "a", "--html", "."], "is a folder"),
        (["--image", "absent.png"], "absent.png does not exist"),
    ],
)
def test_mistakes_get_one_line(explain, capsys, arguments, message):
    assert main([*explain, *arguments]) == 2
    assert re.fullmatch(f"Error: .*{message}.*\n", capsys.readouterr().err)


def test_init_check_and_rerun_say_what_is_missing(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    assert (main(["init"]), main(["init"]), main(["rerun", "abc"])) == (0, 2, 2)
    more = "  news: {source: fakeddit}\n  more: {source: vader_amazon, references: {g: {kind: gpt, endpoint: 'http://127.0.0.1:9/v1'}}}\nmodels:"
    (tmp_path / "study.yaml").write_text((tmp_path / "study.yaml").read_text().replace("models:", more))
    assert main(["check", "study.yaml"]) == 1
    output = capsys.readouterr()
    assert "no MLflow store" in output.err and re.search(r"finetune +2", output.out)
    assert all(missing in output.out for missing in ("data.csv", "'news' has no direct download", "OPENAI_API_KEY"))


def test_a_wrong_key_stops_the_workflow_before_any_job(tmp_path, models):
    assert "Did you mean 'seeds'" in Study.small(tmp_path, models, sedes=[1]).run(succeeds=False)[1]
    assert not (tmp_path / "results").exists()


def test_links_in_the_docs_lead_somewhere():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "config/README.md", ROOT / "results/README.md"]
    links = [(page, link) for page in pages for link in re.findall(r"\]\((?!https?:)([^)]+)", page.read_text())]

    def leads_somewhere(page, link):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor and target.exists() else []
        anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
        return target.exists() and anchor in ("", *anchors)

    assert links and [(page.name, link) for page, link in links if not leads_somewhere(page, link)] == []


def test_the_citation_is_of_this_release():
    assert f"\nversion: {attriflow.__version__}\n" in (ROOT / "CITATION.cff").read_text()
