# SLALOM against other signed methods on two CPU cores: removal error, and agreement with Yelp-HAT.
name: surrogates
datasets:
  amazon: {source: vader_amazon, min_words: 12, max_words: 16, test: 20}
  yelp_hat:
    source: yelp_hat
    path: ../../data/yelp_hat # Remove this line to download it.
    max_words: 60
    validation: 32
    test: 20
    references:
      human: {kind: marked, description: "words that every crowd worker marked (Sen et al. 2020)"}
      naive_bayes: {kind: naive_bayes}
models:
  sst2:
    id: distilbert/distilbert-base-uncased-finetuned-sst-2-english
    datasets: [amazon]
  distilbert:
    id: distilbert/distilbert-base-uncased
    datasets: [yelp_hat]
    finetune: {epochs: 2, batch_size: 8}
methods:
  - {method: slalom_eff, options: {budget: 120}}
  - {method: slalom_fidel, options: {budget: 120}, datasets: [amazon]}
  - {method: lime, options: {budget: 120}}
  - {method: kernel_shap, options: {budget: 120}}
  - {method: occlusion, datasets: [amazon]}
  - omenn
  - gradient_x_input
metrics:
  - agreement
  - {metric: removal_error, options: {samples: 5}, datasets: [amazon]}
evaluation:
  rank_by: magnitude # As the paper does for human marks.
