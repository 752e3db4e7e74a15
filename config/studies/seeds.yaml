# A seed study that fits two CPU cores: two small models, two data sets, five seeds, and repeats of a method that samples.
seeds: [0, 1, 2, 3, 4]

datasets:
  amazon: &sentences
    source: vader_amazon
    prompt: "Text: {text}\nSentiment:"
    min_words: 6
    max_words: 16
    train: 480
    validation: 100
    test: 30
  trigger:
    <<: *sentences
    source: planted_trigger

models:
  gpt_neo: {id: EleutherAI/gpt-neo-125m, finetune: {batch_size: 8, learning_rate: 1e-3}}
  minilm: {id: sentence-transformers/all-MiniLM-L6-v2, finetune: {epochs: 2, learning_rate: 0.002}}

methods:
  - omenn
  - gradient_x_input
  - occlusion
  - {method: kernel_shap, options: {budget: 32}, repeats: 3}

metrics: [faithfulness]
ours: omenn
display_names: {amazon: Amazon, trigger: Planted trigger, gpt_neo: GPT-Neo-125M, minilm: MiniLM}
