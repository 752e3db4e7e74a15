# A study that uses every rule. `make reference` draws rulegraph.svg from it.
datasets:
  reviews:
    source: imdb
    test: 100
    length_buckets: {edges: [10, 50, 100], tokenizer: openai-community/gpt2}
    references:
      gpt: {kind: gpt}
      open: {kind: open_model, model: microsoft/phi-4}
      counts: {kind: naive_bayes}
      lexicon: {kind: lexicon}
models:
  gpt2: {id: openai-community/gpt2, finetune: {}}
methods: [omenn, dmdintel]
synthetic: {experiments: [additive]}
