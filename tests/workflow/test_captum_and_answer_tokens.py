"""A study with Captum's classes, on a decoder that is fine-tuned on labels which start with the same token."""

import json

import numpy as np
import pytest
from studies import Study

import attriflow
from attriflow.cli import main

LABELS = ["phone", "phone_great"]


@pytest.mark.filterwarnings("ignore:On this model")
def test_the_study_the_library_and_the_command_line_agree(tmp_path, models, capsys):
    methods = [{"method": "captum", "options": {"algorithm": name}} for name in ("DeepLift", "NoiseTunnel")]
    changes = {"datasets": {"d": {"labels": LABELS}}, "methods": methods, "evaluation": {"baseline": "mean"}}
    study = Study.small(tmp_path, models, **changes)
    data = tmp_path / "data.csv"
    data.write_text(data.read_text().replace(",negative,", f",{LABELS[0]},").replace(",positive,", f",{LABELS[1]},"))
    study.run()
    pages = study.pages()
    assert "DeepLift (Captum)" in pages and "NoiseTunnel of Saliency (Captum)" in pages
    assert "is only the gradient times the difference" in pages and "a different token for each label" in pages

    adapter = study.results / "runs/d/llama/seed-0/model/adapter"
    clf = attriflow.load_model(adapter, device="cpu")
    stored = attriflow.load_study(study.results).explanations()
    for name in ("NoiseTunnel", "DeepLift"):
        row = stored[stored.method == f"captum.{name}"].iloc[0]
        text, options = row.text, {"algorithm": name, "baseline": "mean"}
        (again,) = attriflow.explain(clf, [text], method="captum", options=options)
        np.testing.assert_allclose(row.scores, again.scores, rtol=1e-3, atol=1e-4)
    arguments = ["--method", "captum", "--option", "algorithm=DeepLift", "--option", "baseline=mean"]
    capsys.readouterr()
    assert main(["explain", "--model", str(adapter), "--text", text, *arguments, "--device", "cpu", "--json"]) == 0
    np.testing.assert_allclose(json.loads(capsys.readouterr().out)["scores"], again.scores, atol=1e-5)
