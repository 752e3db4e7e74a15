# Which earlier word makes GPT-2 choose the grammatical continuation? The benchmark of Ferrando et al. (2023), on all rows.
# The report sets the first three methods, and the random control, beside the authors' figures.
name: linguistic
datasets:
  blimp: {source: blimp}
  ioi: {source: ioi}
models:
  gpt2: {id: openai-community/gpt2}
methods: [gradient_norm, gradient_x_input, erasure, omenn, omenn_weight, attnlrp]
metrics: [evidence]
evaluation: {lead: evidence_rank/grammar, alternatives: standard}
display_names: {blimp: BLiMP, ioi: IOI, gpt2: GPT-2}
