# OMENN against the image baselines on two CPU cores. It needs a folder of ImageNet photos with a labels.csv.
name: photos
datasets:
  imagenet: {source: image_folder, path: ../../data/imagenet_sample, test: 30}
models:
  vit_b16: {id: google/vit-base-patch16-224}
  resnet50: {id: timm/resnet50.a1_in1k}
methods:
  - omenn
  - omenn_smoothed
  - fullgrad
  - gradient_x_input
  - {method: integrated_gradients, options: {steps: 8}}
  - gradcam
  - lrp
  - rollout
  - chefer
metrics:
  - {metric: quantus, options: {nr_runs: 20}}
  - {metric: patch_deletion, options: {fractions: [0.25]}}
