"""`attriflow init`: a config to start from."""

from argparse import Namespace

from attriflow.errors import AttriflowError
from attriflow.files import write_text

TEMPLATE = """\
# Run this with `attriflow run`. Every key is explained in attriflow's config/README.md.
seeds: [0]                       # three or more give intervals that cover training too

datasets:
  mine:
    path: data.csv               # CSV, TSV, JSON Lines, Parquet or xlsx, relative to this file
    columns: {text: text, label: label}  # also: id, split, group, rationale
    labels: [negative, positive]
    prompt: "Review: {text}\\nSentiment:"  # decoders answer it with a label
    test: 50                     # how many texts to explain

models:
  smollm2:
    id: HuggingFaceTB/SmolLM2-135M-Instruct  # a Hub id, a folder or a PEFT adapter
    finetune: {epochs: 1}        # remove this line to use the model as it is

methods: [omenn, dmdintel, integrated_gradients, occlusion]  # see `attriflow list`
# plugins: [my_method.py]        # your own methods and metrics
"""


def main(arguments: Namespace) -> int:
    if arguments.path.exists():
        raise AttriflowError(f"{arguments.path} exists already. Name another file: attriflow init other.yaml")
    write_text(arguments.path, TEMPLATE)
    print(f"Wrote {arguments.path}. Point it at your data, then: attriflow run {arguments.path}")
    return 0
