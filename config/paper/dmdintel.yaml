# The DMDIntel study (arXiv 2608.13048). It needs GPUs; docs/cluster.md says how to run it.
# As published: the labels, training sizes, length buckets, scored classes, k and masking.
# Ours: LoRA, the rates, the seeds and the wording. For the paper's whole fine-tuning, set `method: whole`.
name: dmdintel
seeds: [0, 1, 2, 3, 4]
device: cuda

datasets:
  amazon:
    source: amazon_polarity
    system: You classify the sentiment of product reviews. Reply with one word, negative or positive, and nothing else.
    prompt: "Review: {text}\nIs this review negative or positive?"
    plain_text: true
    train: 150000
    validation: 500
    test: 1000
    length_buckets: {edges: [15, 40, 70, 100], tokenizer: &tokenizer meta-llama/Llama-3.2-3B-Instruct}
    scored_classes: [negative, positive]
    k: [20]
    references:
      # The paper's GPT-4.1 rankings are unpublished. This model is from none of the three families under study.
      open: &open {kind: open_model, model: microsoft/phi-4, dtype: bfloat16, description: an open model's rankings}
      # With `submit_batch: true`, the study sends the test texts to OpenAI, at your cost. `attriflow check` counts them.
      gpt: &gpt {kind: gpt, submit_batch: false, description: a GPT model's rankings}
  hatexplain:
    source: hatexplain
    labels: [normal, hateful]
    system: You detect hate speech in posts. Reply with one word, hateful or normal, and nothing else.
    prompt: "Is this post hateful or normal? Post: {text}"
    plain_text: true
    train: 10000
    epochs: 2
    balanced: false # There are fewer than 5,000 hateful posts to train on.
    validation: 500
    test: 1000 # As in the paper, but equal length buckets leave only about 350 hateful posts.
    length_buckets: &short {edges: [15, 40, 70], tokenizer: *tokenizer}
    scored_classes: [hateful]
    k: [10]
    references:
      open: *open
      gpt: *gpt
      human: {kind: marked, description: "words that half or more of the crowd workers marked (Mathew et al. 2021)"}
  fakeddit:
    source: fakeddit # A manual download. It is left out until its TSV files are in data/fakeddit.
    labels: [fake, non-fake]
    system: You detect fake news in headlines. Reply with one word, fake or non-fake, and nothing else.
    prompt: "Is this headline fake or non-fake? Headline: {text}"
    plain_text: true
    train: 15000
    epochs: 2
    validation: 500
    test: 1000
    # Few titles have 40 tokens, so the buckets give about 170 texts, against the paper's 1,000.
    length_buckets: *short
    scored_classes: [fake]
    k: [10]
    references:
      open: *open
      gpt: *gpt

models:
  llama:
    id: meta-llama/Llama-3.2-3B-Instruct
    dtype: bfloat16
    finetune: &lora {rank: 16, alpha: 32, learning_rate: 2e-4, batch_size: 32}
  qwen:
    id: Qwen/Qwen3-4B-Instruct-2507
    dtype: bfloat16
    finetune: *lora
  mistral:
    id: mistralai/Mistral-7B-Instruct-v0.3
    dtype: bfloat16
    finetune: *lora

methods:
  - method: dmdintel
    variants:
      layer_minus_1: {layer_offset: -1}
      layer_plus_1: {layer_offset: 1}
      no_debias: {debias: false}
      threshold_0.5: {threshold: 0.5}
      modes_3: {modes: 3}
      modes_7: {modes: 7}
  - pca
  - {method: integrated_gradients, options: {steps: 50}}
  # The published 50 steps may not converge, and then get no verdict. This check, which the paper does not have, takes
  # hundreds of float32 gradients a text. So it gets one seed, and its verdicts hold for those trained models only.
  - {method: integrated_gradients, name: ig_converged, options: {tolerance: 0.05}, max_seeds: 1}
  - gradient_shap
  # These rivals are ours to add. The paper does not have them, and its claims are judged without them.
  - omenn
  - omenn_layers
  - attnlrp
  - gim

metrics: [agreement, faithfulness]
evaluation: {replacement: " ", alternatives: standard}
calibration_texts: 200
shard_size: 1000   # one shard a run, so that the study needs few allocations
threads: 4
