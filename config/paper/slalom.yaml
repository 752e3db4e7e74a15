# The SLALOM study (arXiv 2405.13536). It needs GPUs. The models keep all their pretrained layers and are tuned with
# LoRA, where the paper cuts them to 2 or 6 layers and trains them whole. The number of seeds is ours.
name: slalom
seeds: [0, 1, 2]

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
  bert: {id: google-bert/bert-base-uncased, finetune: &lora {epochs: 5, learning_rate: 2e-4}}
  distilbert: {id: distilbert/distilbert-base-uncased, finetune: *lora}
  gpt2: {id: openai-community/gpt2, finetune: *lora}

methods:
  - method: slalom_eff
    options: &budget {budget: 5000}
    variants: {value: {score: value}, importance: {score: importance}}
  - {method: slalom_fidel, options: *budget}
  - {method: lime, options: *budget}
  - {method: kernel_shap, options: *budget}
  - {method: integrated_gradients, options: {steps: 30}}
  - gradient_x_input
  - omenn

metrics:
  - agreement
  - curves
  - {metric: removal_error, options: {samples: 100}}

synthetic: {experiments: [additive, recovery], steps: 2000}
shard_size: 25
threads: 4
