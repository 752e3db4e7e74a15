# Published claims and figures. Nothing here is measured by attriflow.
#
# Tests, on the metrics that match `metric`, for the data sources and model ids that match `sources` and `models`:
#   ahead    `method` beats all but `behind` of the `rivals` (methods, or its own `variants`)
#   at_most  its mean, or with `each` every single value, is at most `bound`
#   within   each of its `variants` differs from it by at most `bound`
#   between  a synthetic experiment's mean lies between `low` and `high`
# A claim with a `judged_variant` is judged on that variant of `method`, if the study has it.
# A claim `by_class` is judged for each of a data set's `scored_classes`.
# A verdict says so if the study does not meet the claim's `conditions`.
# `settings` are the source's evaluation, or its library's defaults where that is unknown. A claim is judged under them
# if the study has them, as its own or as an alternative. Under other `settings`, `options` or `least_options`, it is
# never plainly contradicted.
papers:
  dmdintel: "Joshi, Mukherjee and Utyuzhnikov, arXiv 2608.13048"
  omenn: "Wróbel, Janusz, Zieliński and Rymarczyk, arXiv 2412.02399, as quoted by reviews"
  slalom: "Leemann et al., arXiv 2405.13536, from the outputs stored in the authors' notebooks"

conditions:
  dmdintel: &dmdintel
    models: ["(?i)(Llama-3.2-3B|Qwen3-4B|Mistral-7B)[^,]*$", "Llama-3.2-3B, Qwen3-4B and Mistral-7B"]
    sources: [amazon_polarity|hatexplain|fakeddit, "Amazon Polarity, HateXplain and Fakeddit"]
    references: [gpt, "a GPT model's rankings"]
    options:
      dmdintel: &states {modes: 5, debias: true, threshold: 0.25, layer: null, layer_offset: 0, bias: before_text}
      pca: *states
      integrated_gradients: &from_zero {baseline: zero}  # Captum's default
      gradient_shap: *from_zero
  omenn: &omenn
    models: [vit.(base.patch|b.)16|vgg16, ViT-B/16 and VGG-16]
    sources: [image_hub|image_folder|imagenet_sample|funnybirds, ImageNet and FunnyBirds]
    options: {integrated_gradients: *from_zero}
  slalom: &slalom
    models: ["(bert|gpt2).*, first 2 layers", "base-size BERT, DistilBERT and GPT-2 of two layers"]
    sources: [imdb, IMDB]
    least_words: 100
    options: &linear {slalom_eff: {score: linear}, slalom_fidel: {score: linear}, integrated_gradients: *from_zero}
    least_options: &queries {slalom_eff: &budget {budget: 5000}, slalom_fidel: *budget, lime: *budget, kernel_shap: *budget}
  slalom_on_yelp: &slalom_on_yelp
    models: ["(bert|gpt2).*, first 6 layers|distilbert-base[^,]*$", "base-size BERT, DistilBERT and GPT-2 of six layers"]
    options: *linear
    least_options: *queries

claims:
  - &agreement
    id: dmdintel-matched
    conditions: *dmdintel
    claim: DMDIntel matches the most reference words
    published: "Llama: 5.35 on negative reviews, 6.12 on positive, 2.77 on HateXplain, 5.46 on Fakeddit. Mistral on HateXplain: 2.82, behind PCA's 2.95"
    test: ahead
    method: dmdintel
    rivals: [pca, integrated_gradients, gradient_shap]
    metric: matched_at_\d+/.*
    settings: &top_words {k: 10, drop_stop_words: true}
    settings_by_source: &on_amazon {amazon_polarity: {k: 20}}
    by_class: true
  - <<: *agreement
    id: dmdintel-rbo
    claim: DMDIntel has the best rank-biased overlap
    published: "Llama: 0.25, 0.27 and 0.25 on negative reviews, positive reviews and HateXplain. Mistral on HateXplain: 0.26, behind PCA's 0.30"
    metric: rbo_at_\d+/.*
    settings: {<<: *top_words, rbo_p: 0.95}
  - <<: *agreement
    id: dmdintel-recall
    claim: DMDIntel has the best recall
    published: "Llama: 0.68, 0.76, 0.64 and 0.76 on negative reviews, positive reviews, HateXplain and Fakeddit. Mistral on HateXplain: 0.65, behind PCA's 0.67"
    metric: recall(_cut_first)?_at_\d+/.*
  - <<: *agreement
    id: dmdintel-accuracy-drop
    claim: DMDIntel is first or second in accuracy drop
    published: "IG / PCA / DMDIntel in points. Negative reviews: Llama 12.18 / 13.68 / 12.57, Qwen 15.77 / 12.68 / 10.78, Mistral 26.75 / 19.76 / 17.76. Hateful posts: Llama 50.66 / 56.88 / 45.50, Qwen 57.01 / 47.75 / 44.31"
    rivals: [pca, integrated_gradients]  # The paper's table of accuracy drops has no GradientSHAP.
    metric: accuracy_drop_at_\d+
    settings: {k: 10, replacement: " "}
    behind: 1
  - id: dmdintel-fit
    # The error grows with the delay of higher-order DMD, whose rule is ours. Plain DMD has no such setting.
    conditions: {<<: *dmdintel, options: {dmdintel: {<<: *states, delay: 1}}}
    judged_variant: dmd_amplitude
    claim: DMDIntel's linear fit is accurate (judged for plain DMD)
    published: relative reconstruction error 0.06 to 0.13
    test: at_most
    method: dmdintel
    metric: reconstruction_error/(exact|projected)
    bound: 0.13
    by_class: true
  - id: dmdintel-layer
    conditions: *dmdintel
    claim: DMDIntel's layer matters little
    published: recall moves by at most 0.02 one layer up or down
    test: within
    method: dmdintel
    variants: [layer_minus_1, layer_plus_1]
    metric: recall_at_\d+/.*
    settings: *top_words
    settings_by_source: *on_amazon
    bound: 0.02
    by_class: true
  - &ablation
    id: dmdintel-debias
    conditions: *dmdintel
    claim: DMDIntel is worse without debiasing
    published: worse
    test: ahead
    method: dmdintel
    variants: [no_debias]
    by_class: true
    metric: recall_at_\d+/.*
    settings: *top_words
    settings_by_source: *on_amazon
  - {<<: *ablation, id: dmdintel-threshold, claim: DMDIntel is worse with threshold 0.5, variants: [threshold_0.5]}
  - {<<: *ablation, id: dmdintel-modes, claim: DMDIntel is worse with 7 modes, variants: [modes_7]}
  - id: dmdintel-cheap
    conditions: *dmdintel
    claim: DMDIntel is cheaper than the gradient methods
    published: "Llama: 1.03 s a text, against 9.07 s for IG and 2.62 s for SHAP"
    test: ahead
    method: dmdintel
    rivals: [integrated_gradients, gradient_shap]
    metric: seconds

  - id: omenn-complete
    claim: OMENN's raw scores sum to the output
    published: a theorem
    test: at_most
    method: omenn
    metric: relative_completeness_error
    bound: 0.001
    each: true
  - &faithful
    id: omenn-vit
    conditions: *omenn
    claim: OMENN has the best faithfulness correlation on ViT-B/16
    published: about twice the runner-up
    test: ahead
    method: omenn|omenn_smoothed
    rivals: [gradient_x_input, integrated_gradients, gradcam, lrp, fullgrad, rollout, chefer_lrp, random]
    metric: faithfulness_correlation
    settings: {perturb_baseline: minimum, subset_size: 224, nr_runs: 100, abs: false, normalise: true}  # Quantus's
    models: vit.(base.patch|b.)16
  - <<: *faithful
    id: omenn-vgg
    claim: OMENN has the best faithfulness correlation on VGG-16
    published: "contradicted in the supplement: OMENN 0.023, Grad-CAM 0.065, LRP 0.057, IG 0.045"
    models: vgg16
  - <<: *faithful
    id: omenn-funnybirds
    claim: OMENN has the best FunnyBirds mean (claimed for ViT-B/16 and VGG-16)
    published: values unknown to us; Chefer's method is the strongest rival
    metric: funnybirds/mx
    settings: {official_quirks: true}
    models: ""

  - &surrogate
    id: slalom-removal
    conditions: *slalom
    claim: SLALOM-fidel best predicts the effect of deleting several words
    published: "error at 10 words, read from plots: fidel about 0.06, LRP 0.11, eff 0.15, gradients above 1"
    test: ahead
    method: slalom_fidel
    rivals: [slalom_eff, lime, kernel_shap, integrated_gradients, gradient_x_input, occlusion, omenn, attnlrp]
    metric: removal_error
    settings: {max_words: 10}
  - <<: *surrogate
    id: slalom-insertion
    claim: SLALOM-fidel is first or second in insertion
    published: "fidel / LIME / SHAP: BERT 0.023 / 0.024 / 0.026, DistilBERT 0.024 / 0.027 / 0.029, GPT-2 0.050 / 0.230 / 0.042"
    rivals: [lime, kernel_shap, integrated_gradients, gradient_x_input]
    metric: insertion_aopc
    settings: &curves {step: 5, rank_by: value, replacement: null}
    behind: 1
  - <<: *surrogate
    id: slalom-deletion
    # No source of ours is known to be that data set, so every verdict has this caveat.
    conditions: {<<: *slalom_on_yelp, sources: [yelp_polarity, Yelp polarity]}
    claim: SLALOM-eff is first or second in deletion
    published: "eff 0.801, LIME 0.663, SHAP 0.854, IG 0.247, gradient 0.271"
    method: slalom_eff
    rivals: [lime, kernel_shap, integrated_gradients, gradient_x_input]
    metric: deletion_aopc
    settings: *curves
    behind: 1
  - &efficient
    <<: *surrogate
    id: slalom-naive-bayes
    claim: SLALOM-eff correlates better with Naive Bayes weights than LIME and SHAP
    published: "eff / LIME / SHAP, trained from scratch: BERT 0.626 / 0.616 / 0.554, DistilBERT 0.693 / 0.691 / 0.619, GPT-2 0.619 / 0.213 / 0.560"
    method: slalom_eff
    rivals: [lime, kernel_shap]
    metric: spearman/.*
    settings: {}
  - <<: *efficient
    id: slalom-human
    conditions: *slalom_on_yelp
    claim: SLALOM is first or second beside LIME and SHAP in predicting Yelp-HAT's marks
    published: "AUROC of SLALOM / LIME / SHAP, trained from scratch: BERT 0.801 / 0.805 / 0.800, DistilBERT 0.686 / 0.702 / 0.668, GPT-2 0.683 / 0.632 / 0.671"
    metric: auroc/.*
    settings: {rank_by: magnitude}
    sources: yelp_hat
    behind: 1
  - <<: *efficient
    id: slalom-cheap
    claim: SLALOM-eff is cheaper than LIME and SHAP
    published: "seconds a text at 5,000 samples: eff 2.03, LIME 3.93, SHAP 11.56"
    metric: seconds
  - &additive
    id: slalom-not-additive
    claim: Transformers do not add up repeats of a word (under a tenth of the additive rise; our bound)
    published: "2-layer GPT-2: log-odds 6.47 for one word and 6.96 for thirty"
    test: between
    experiment: additive
    models: bert|gpt2
    metric: share_of_additive_rise
    low: -0.1
    high: 0.1
  - <<: *additive
    id: slalom-bag-of-words
    claim: A bag-of-words model does add them up (over half of the additive rise; our bound)
    published: an MLP keeps rising
    models: bag_of_words
    low: 0.5
    high: 1.5
  - id: slalom-recovery
    claim: A transformer trained on SLALOM data gives its parameters back (correlation above 0.9; our bound)
    published: "0.069 for the parameters, called RMSE but computed as the size of the mean error"
    test: between
    experiment: recovery
    metric: (value|importance)_correlation
    low: 0.9
    high: .inf
