# The SLALOM study (arXiv 2405.13536). It needs GPUs; docs/cluster.md says how to run it.
# As in the authors' notebooks, the models are cut to their first layers and trained whole.
# Ours: AdamW, the seeds, GPT-2's prompt, and pretrained layers trained on Yelp-HAT's own reviews.
# Our Yelp-HAT is three of its seven files: 1,364 reviews of 50 or 100 words, and none of 200. Its models train on 880 of
# them, where the authors train on 5,000 reviews of Yelp polarity. For all seven files, give `yelp_hat` their `path`.
name: slalom
seeds: [0, 1, 2]
device: cuda

datasets:
  imdb:
    source: imdb
    prompt: &prompt "Review: {text}\nSentiment:"
    min_words: 11
    train: 5000
    test: 100
    references:
      naive_bayes: {kind: naive_bayes}
  yelp_hat:
    source: yelp_hat
    prompt: *prompt
    test: 100
    references:
      human: {kind: marked, description: "words that every crowd worker marked (Sen et al. 2020)"}

models:
  bert:
    id: &bert google-bert/bert-base-uncased
    <<: &two {layers: 2, datasets: [imdb], finetune: &whole {method: whole, epochs: 5, batch_size: 5, learning_rate: 1e-5}}
  distilbert: {id: &distilbert distilbert/distilbert-base-uncased, <<: *two}
  gpt2: {id: &gpt2 openai-community/gpt2, <<: *two}
  bert_6: {id: *bert, <<: &six {layers: 6, datasets: [yelp_hat], finetune: *whole}}
  distilbert_6: {id: *distilbert, <<: *six}
  gpt2_6: {id: *gpt2, <<: *six}

methods:
  - method: slalom_eff
    options: &budget {budget: 5000}
    variants: {value: {score: value}, importance: {score: importance}}
  - {method: slalom_fidel, options: *budget}
  - {method: lime, options: *budget}
  - {method: kernel_shap, options: *budget}
  - {method: integrated_gradients, options: {steps: 30}}
  - {method: integrated_gradients, name: ig_converged, options: {tolerance: 0.05}}
  - gradient_x_input
  # These rivals are ours to add.
  - omenn
  - omenn_layers
  - attnlrp

metrics:
  - agreement
  - {metric: curves, options: {step: 5}}  # the authors' area; without `step` it is over shares of the text
  - {metric: removal_error, options: {samples: 100}}
evaluation: {alternatives: standard}

synthetic: {experiments: [additive, recovery], steps: 2000}
shard_size: 25
threads: 4
