# DMDIntel's protocol for HateXplain on an LLM of 1.7 billion parameters. The paper's smallest has 3 billion.
# The prompt and the training posts are those of small_llms.yaml. It needs a GPU, or a CPU with bfloat16 instructions.
name: billion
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
    test: 100
    length_buckets: {edges: [15, 40, 70], tokenizer: HuggingFaceTB/SmolLM2-135M-Instruct}
    scored_classes: [hateful]
    k: [10]
    references:
      human: {kind: marked, description: "words that half or more of the crowd workers marked (Mathew et al. 2021)"}
      # This stands in for the paper's GPT-4.1 rankings, which are unpublished.
      open:
        kind: open_model
        model: HuggingFaceTB/SmolLM2-1.7B-Instruct
        dtype: bfloat16
        description: the rankings of SmolLM2-1.7B before fine-tuning
models:
  smollm2_large:
    id: HuggingFaceTB/SmolLM2-1.7B-Instruct
    dtype: bfloat16
    finetune: {batch_size: 8}
methods:
  - method: dmdintel
    variants: # The paper's ablations.
      layer_minus_1: {layer_offset: -1}
      layer_plus_1: {layer_offset: 1}
      no_debias: {debias: false}
      threshold_0.5: {threshold: 0.5}
      modes_7: {modes: 7}
  - pca
  - {method: gradient_shap, options: {samples: 5}}
  - {method: integrated_gradients, options: {tolerance: 0.05}, max_seeds: 1} # It costs more than all the rest.
  - omenn # This rival is ours to add. The paper's claims are judged without it.
metrics: [agreement, faithfulness]
evaluation:
  replacement: " "
  fractions: [0.2]
  alternatives: {rank_by: [magnitude], drop_stop_words: [false], agreement_on: [all]}
calibration_texts: 16
shard_size: 25
display_names: {smollm2_large: SmolLM2-1.7B, hatexplain: HateXplain}
