# DMDIntel's protocol for HateXplain, on three LLMs that two CPU cores can train, and a planted trigger.
# Unlike the paper, it trains with LoRA on about 1,000 posts, and compares with people's marks, not with GPT's rankings.
name: small_llms
seeds: [0, 1, 2]
datasets:
  hatexplain:
    source: hatexplain
    subset: small
    labels: [normal, hateful]
    system: You detect hate speech in posts. Reply with one word, hateful or normal, and nothing else.
    prompt: "Is this post hateful or normal? Post: {text}"
    plain_text: true
    train: 1000
    validation: 160
    test: 50
    length_buckets: {edges: [15, 40, 70], tokenizer: HuggingFaceTB/SmolLM2-135M-Instruct}
    scored_classes: [hateful]
    k: [10]
    references:
      human: {kind: marked, description: "words that half or more of the crowd workers marked (Mathew et al. 2021)"}
  trigger:
    source: planted_trigger
    prompt: "Text: {text}\nAnimal:"
    min_words: 7
    max_words: 12
    train: 800
    validation: 60
    test: 20
    k: [1]
    references:
      planted: {kind: marked, description: the inserted word that alone decides the label}
models:
  smollm2:
    id: HuggingFaceTB/SmolLM2-135M-Instruct
    finetune: &lora {batch_size: 8, learning_rate: 1e-3}
  # The default study has GPT-Neo here, but on that model integrated gradients from zero embeddings does not converge.
  gpt2: {id: openai-community/gpt2, finetune: *lora}
  distilgpt2: {id: distilbert/distilgpt2, finetune: *lora}
methods:
  - dmdintel
  - pca
  - {method: integrated_gradients, options: {tolerance: 0.05}}
  - {method: gradient_shap, options: {samples: 5}}
  # These rivals are ours to add. The paper's claims are judged without them.
  - {method: gradient_shap, name: shap_from_mean, options: {samples: 5, baseline: mean}}
  - omenn
  - attnlrp
metrics: [agreement, {metric: faithfulness, datasets: [hatexplain]}]
evaluation: {replacement: " ", fractions: [0.2], alternatives: standard}
calibration_texts: 16
shard_size: 25
synthetic: {experiments: [additive, recovery]} # SLALOM's, here because they need the three seeds.
display_names: {smollm2: SmolLM2-135M, gpt2: GPT-2, distilgpt2: DistilGPT-2, hatexplain: HateXplain, trigger: Planted trigger}
