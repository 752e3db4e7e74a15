# Which sentence of the paragraph does an answer rest on? The model is given SQuAD's answer as its response.
# docs/results.md has the findings. To use a local file, add `path: dev-v1.1.json`.
datasets:
  squad:
    source: squad
    prompt: "Context: {context}\nQuestion: {question}\nAnswer with a few words from the context."
    max_words: 110                   # short paragraphs, so that two cores suffice
    test: 100

models:
  smollm2: {id: HuggingFaceTB/SmolLM2-135M-Instruct}

methods: [omenn, context_cite, occlusion, gradient_x_input, attention]
metrics: [top_k_drop, {metric: datamodeling, options: {masks: 16}}, evidence]
