# Which sentence of the paragraph does an answer rest on? The model is given SQuAD's answer as its response.
# These are the questions that XQuAD took from SQuAD. `source: squad` has them all.
datasets:
  squad:
    source: xquad
    prompt: "Context: {context}\nQuestion: {question}\nAnswer with a few words from the context."
    max_words: 110                   # short paragraphs, so that two cores suffice
    test: 100

models:
  smollm2: {id: HuggingFaceTB/SmolLM2-135M-Instruct}

methods: [omenn, context_cite, occlusion, gradient_x_input, attention]
metrics: [top_k_drop, {metric: datamodeling, options: {masks: 16}}, evidence]
evaluation: {alternatives: standard}
shard_size: 50
display_names: {smollm2: SmolLM2-135M, squad: SQuAD}
