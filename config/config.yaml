# The default study: small enough to wait for on two CPU cores. config/README.md explains every key.
name: default
seeds: [0, 1]

datasets:
  amazon:
    source: vader_amazon
    prompt: "Review: {text}\nSentiment:"
    min_words: 6
    max_words: 16
    train: 256
    validation: 64
    test: 32
    references:
      lexicon:
        kind: lexicon
        description: a proxy from the VADER lexicon's human ratings, which ignores context
      llm:
        path: rationales/amazon_llm.jsonl
        description: model-labelled from the sentences and their labels, without sight of any attribution

# The first model goes first, and the first report is about it.
models:
  distilgpt2: {id: distilbert/distilgpt2, finetune: &lora {batch_size: 8, learning_rate: 1e-3}}
  smollm2: {id: HuggingFaceTB/SmolLM2-135M-Instruct, finetune: *lora, chat_template: false}
  gpt_neo: {id: EleutherAI/gpt-neo-125m, finetune: *lora}

methods:
  - omenn
  - dmdintel
  - pca
  - {method: slalom_eff, options: {budget: 32}}
  - gradient_x_input
  - occlusion

metrics: [agreement, faithfulness]
evaluation: {k: [3], fractions: [0.2], alternatives: standard}
calibration_texts: 8
display_names: {amazon: Amazon, distilgpt2: DistilGPT-2, smollm2: SmolLM2-135M, gpt_neo: GPT-Neo-125M}
