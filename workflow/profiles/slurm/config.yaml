# Sized for 3B to 7B models. Copy this folder to change it; docs/cluster.md explains each part.
executor: slurm
jobs: 100
local-cores: 2
retries: 2
latency-wait: 60
keep-going: true
rerun-incomplete: true
nolock: true
scheduler: greedy

default-resources:
  mem_mb: 8000 * attempt
  runtime: 30 * attempt
  # slurm_account: my-account
  # slurm_partition: cpu

set-resources:
  prepare:
    mem_mb: 16000 * attempt
  finetune:
    gpu: 1
    mem_mb: 48000 * attempt
    runtime: 480
  calibrate:
    gpu: 1
    mem_mb: 48000 * attempt
    runtime: 60 * attempt
  explain:
    gpu: 1
    mem_mb: 48000 * attempt
    runtime: 120 * attempt
  evaluate:
    gpu: 1
    mem_mb: 48000 * attempt
    runtime: 120 * attempt
  synthetic_experiment:
    runtime: 120 * attempt
  aggregate:
    mem_mb: 16000 * attempt
