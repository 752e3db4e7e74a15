# Which of ten passages does an answer rest on? The model is given HotpotQA's answer as its response.
datasets:
  hotpotqa:
    source: hotpotqa_sample
    prompt: "{context}\n\nQuestion: {question}\nAnswer with a few words."
    test: 50

models:
  smollm2: {id: HuggingFaceTB/SmolLM2-135M-Instruct}

# With about 1,400 tokens a question, ContextCite and the metrics that delete passages would take hours on two cores.
methods: [omenn, gradient_x_input, occlusion]
metrics: [evidence, agreement]
evaluation: {alternatives: standard}
shard_size: 10
display_names: {smollm2: SmolLM2-135M, hotpotqa: HotpotQA}
