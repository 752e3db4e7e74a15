# FunnyBirds from its test pictures alone: those without interventions train the model, and the others score it.
name: birds
datasets:
  funnybirds: {source: funnybirds, path: ../../data/FunnyBirds, validation: 40}
models:
  resnet18:
    id: timm/resnet18.a1_in1k
    finetune: {epochs: 10, learning_rate: 1e-3, batch_size: 8}
methods:
  - omenn
  - omenn_smoothed
  - fullgrad
  - gradient_x_input
  - {method: integrated_gradients, options: {steps: 8}}
  - gradcam
  - lrp
metrics: [funnybirds]
