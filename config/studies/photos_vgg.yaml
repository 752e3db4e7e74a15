# OMENN's claim to the best faithfulness correlation on VGG-16, under Quantus's defaults. The photos are those of
# photos.yaml. The paper's supplement reports OMENN 0.023, Grad-CAM 0.065, LRP 0.057 and integrated gradients 0.045.
name: photos_vgg
datasets:
  imagenet: {source: imagenet_sample, test: 100}
models:
  vgg16: {id: timm/vgg16.tv_in1k}
methods:
  - omenn
  - omenn_smoothed
  - fullgrad
  - gradient_x_input
  - {method: integrated_gradients, options: {steps: 50}}  # Captum's default
  - gradcam
  - lrp
metrics:
  # Three draws should decide a gap as large as the published one between Grad-CAM and OMENN.
  - {metric: quantus, options: {perturb_baseline: minimum, nr_runs: 100, subset_size: 224, draws: 3}}
  - {metric: patch_deletion, options: {fractions: [0.25]}}
evaluation: {alternatives: standard}
shard_size: 10
display_names: {vgg16: VGG-16, imagenet: ImageNet photos}
