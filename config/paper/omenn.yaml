# The OMENN study (arXiv 2412.02399). It needs GPUs, and access to ImageNet on the Hub.
# The number of ImageNet pictures is ours: 1,000 of the 50,000 validation pictures. We do not know the paper's.
# FunnyBirds' 500 are its whole test set. docs/cluster.md says how to run the study.
name: omenn
device: cuda

datasets:
  imagenet: {source: image_hub, id: ILSVRC/imagenet-1k, test: 1000}
  funnybirds: {source: funnybirds, test: 500}

models:
  vit_b16: {id: google/vit-base-patch16-224, datasets: [imagenet]}
  vgg16: {id: timm/vgg16.tv_in1k, datasets: [imagenet]}
  resnet50: {id: timm/resnet50.a1_in1k, datasets: [imagenet]}
  birds_vit_b16:
    id: timm:vit_base_patch16_224
    checkpoint_url: https://download.visinf.tu-darmstadt.de/data/funnybirds/models/vit_base_patch16_224_final_1_checkpoint_best.pth.tar
    datasets: [funnybirds]
  birds_vgg16:
    id: torchvision:vgg16
    checkpoint_url: https://download.visinf.tu-darmstadt.de/data/funnybirds/models/vgg16_final_1_checkpoint_best.pth.tar
    datasets: [funnybirds]
  birds_resnet50:
    id: torchvision:resnet50
    checkpoint_url: https://download.visinf.tu-darmstadt.de/data/funnybirds/models/resnet50_final_0_checkpoint_best.pth.tar
    datasets: [funnybirds]

methods:
  - omenn
  - omenn_smoothed
  - fullgrad
  - gradient_x_input
  - {method: integrated_gradients, options: {steps: 50}}
  - {method: integrated_gradients, name: ig_converged, options: {tolerance: 0.05}}
  - gradcam
  - lrp
  - {method: rollout, options: {start_layer: 1}}
  - {method: chefer_lrp, options: {start_layer: 1}}
  # These rivals are ours to add. The paper does not have them, and its claims are judged without them.
  - omenn_layers
  - attnlrp
  - reslrp

metrics:
  - {metric: quantus, datasets: [imagenet]}
  - {metric: patch_deletion, datasets: [imagenet]}
  - funnybirds
  - {metric: funnybirds, name: official, options: {official_quirks: true}}
# The claims are judged by the official FunnyBirds code, and under Quantus's defaults.
evaluation: {alternatives: standard}
threads: 4
