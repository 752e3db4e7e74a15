"""What a researcher would write without attriflow: `python plain_script.py MODEL FILE` prints, for each line of the
file, the margin of "positive" over "negative" and each token's gradient times embedding."""

import json
import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


def main(model_id: str, file: str) -> None:
    tokenizer = AutoTokenizer.from_pretrained(model_id, padding_side="left")
    model = AutoModelForCausalLM.from_pretrained(model_id, dtype=torch.float32).requires_grad_(False)
    prompts = [f"{text}\nSentiment:" for text in Path(file).read_text().splitlines()]
    negative, positive = (tokenizer.encode(label)[0] for label in (" negative", " positive"))
    batch = tokenizer(prompts, padding=True, return_tensors="pt")
    embeddings = model.get_input_embeddings()(batch.input_ids).requires_grad_()
    positions = (batch.attention_mask.cumsum(1) - 1).clamp(min=0)
    logits = model(
        inputs_embeds=embeddings,
        attention_mask=batch.attention_mask,
        position_ids=positions,
        logits_to_keep=1,
        use_cache=False,
    ).logits[:, -1]
    margins = logits[:, positive] - logits[:, negative]
    (gradient,) = torch.autograd.grad(margins.sum(), embeddings)
    for margin, scores in zip(margins.tolist(), (gradient * embeddings).sum(-1).tolist(), strict=True):
        print(json.dumps({"output": margin, "scores": scores}))


if __name__ == "__main__":
    main(*sys.argv[1:])
