# The DMDIntel study (arXiv 2608.13048), with LoRA in place of full fine-tuning. It needs GPUs.
# The prompts, training sizes and rates are ours. Run `attriflow check` on this file first.
name: dmdintel
seeds: [0, 1, 2, 3, 4]

datasets:
  amazon:
    source: amazon_polarity
    prompt: "Is this review negative or positive? Answer with one word.\n\n{text}"
    train: 10000
    validation: 500
    test: 1000
    k: [20]
    references:
      # The paper's rankings are unpublished. This writes Batch requests for new ones; see docs/references.md.
      gpt: &gpt {kind: gpt, description: model-labelled by GPT-4.1}
  hatexplain:
    source: hatexplain
    prompt: "Is this post normal, or is it hate speech? Answer with one word, normal or hate.\n\n{text}"
    validation: 500
    test: 1000
    k: [10]
    references:
      gpt: *gpt
      human: {kind: marked, description: "words that half or more of the crowd workers marked (Mathew et al. 2021)"}
  fakeddit:
    source: fakeddit
    # path: /folder/with/its/tsv/files   Fakeddit is a manual download.
    prompt: "Is this headline fake or true? Answer with one word.\n\n{text}"
    train: 10000
    validation: 500
    test: 1000
    k: [10]
    references:
      gpt: *gpt

models:
  llama:
    id: meta-llama/Llama-3.2-3B-Instruct
    dtype: bfloat16
    finetune: &lora {rank: 16, alpha: 32, learning_rate: 2e-4, batch_size: 8, accumulation: 4, gradient_checkpointing: true}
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
  - gradient_shap

metrics: [agreement, faithfulness]
calibration_texts: 200
threads: 4
