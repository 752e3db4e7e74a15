# OMENN's claim to the best faithfulness correlation on ViT-B/16, under Quantus's defaults.
name: photos
datasets:
  imagenet: {source: imagenet_sample, test: 100}
models:
  vit_b16: {id: google/vit-base-patch16-224}
methods:
  - omenn
  - omenn_smoothed
  - fullgrad
  - gradient_x_input
  - {method: integrated_gradients, options: {steps: 50}}  # Captum's default
  - gradcam
  - {method: rollout, options: {start_layer: 1}}  # as in Chefer et al.'s evaluation
  - {method: chefer_lrp, options: {start_layer: 1}}
  # The claim is judged without these four.
  - {method: chefer, options: {start_layer: 1}}
  - omenn_layers
  - attnlrp
  - reslrp
metrics:
  # Four draws should decide whether OMENN has twice the runner-up's correlation, if that is about 0.03.
  - {metric: quantus, options: {perturb_baseline: minimum, nr_runs: 100, subset_size: 224, draws: 4}}
  - {metric: patch_deletion, options: {fractions: [0.25]}}
evaluation: {alternatives: standard}
shard_size: 10
display_names: {vit_b16: ViT-B/16, imagenet: ImageNet photos}
