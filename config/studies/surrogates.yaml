# SLALOM near its paper's conditions: a model of two layers, reviews of 100 words, and 5,000 queries.
name: surrogates
datasets:
  yelp_hat:
    source: yelp_hat
    min_words: 100
    test: 30
    references:
      human: {kind: marked, description: "words that every crowd worker marked (Sen et al. 2020)"}
      naive_bayes: {kind: naive_bayes}
models:
  distilbert:
    id: distilbert/distilbert-base-uncased
    layers: 2
    finetune: {method: whole, epochs: 5, batch_size: 5, learning_rate: 5e-5}
methods:
  - {method: slalom_eff, options: &budget {budget: 5000}}
  - {method: slalom_fidel, options: *budget}
  - {method: lime, options: *budget}
  - {method: kernel_shap, options: *budget}
  - {method: integrated_gradients, options: {steps: 30}}
  - gradient_x_input
  - attnlrp  # For the layer-wise relevance propagation (LRP) that is the authors' closest rival.
  - omenn
metrics: [agreement, {metric: curves, options: {step: 5}}, removal_error]
evaluation: {alternatives: standard}
shard_size: 15
display_names: {distilbert: DistilBERT of two layers, yelp_hat: Yelp-HAT}
