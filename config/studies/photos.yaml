# The one-pass methods against the image baselines.
# Integrated gradients is left out: even 20 steps would cost as much as all the rest.
name: photos
datasets:
  imagenet: {source: imagenet_sample, test: 100}
models:
  vit_b16: {id: google/vit-base-patch16-224}
  resnet50: {id: timm/resnet50.a1_in1k}
methods:
  - omenn
  - omenn_smoothed
  - omenn_layers
  - attnlrp
  - reslrp
  - fullgrad
  - gradient_x_input
  - gradcam
  - lrp
  - rollout
  - chefer
metrics:
  - {metric: quantus, options: {nr_runs: 10}}
  - {metric: patch_deletion, options: {fractions: [0.25]}}
shard_size: 50
display_names: {vit_b16: ViT-B/16, resnet50: ResNet-50, imagenet: ImageNet photos}
