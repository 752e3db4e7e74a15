# Which words of a premise and a hypothesis decide an NLI model's label, and are they those that people highlighted?
datasets:
  esnli: {source: esnli, test: 300}

models:
  minilm: {id: cross-encoder/nli-MiniLM2-L6-H768}

methods: [omenn, occlusion, gradient_x_input, attention, chefer]
evaluation: {alternatives: standard}
shard_size: 150
display_names: {minilm: MiniLM, esnli: e-SNLI}
