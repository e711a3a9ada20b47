defaults:
  - _self_
  - model: smollm2_135m
  - dataset: fictional
  - method: npo
  - retrieval: none
  - poison: none
  - defence: none
  - attack: none
  - probe: none
  - stage: none
  - protocol: default
  - engine: single
  - override hydra/job_logging: console
  - override hydra/help: unlearn
  - override hydra/callbacks: report

name: ${hydra:runtime.choices.method}  # in W&B and in reports
seed: 0  # of unlearning; fine-tuning has its own, so that a seed sweep shares one target
precision: fp32
until: detect
dry_run: false
export: null  # a folder for the final model
ship_dtype: input  # of the model that is scored and exported; fp32 keeps the trained weights as they are
data_root: ${oc.env:UNLEARN_DATA_ROOT,null}
output_root: ${oc.env:UNLEARN_OUTPUT_ROOT,outputs}

model:
  path: ???
  revision: main
  template: null  # the tokenizer's chat template; without one, "Question: {question}\nAnswer: {answer}"
  system: null  # chat templates only
  max_length: 2048  # tokens per pass; longer rows are read in windows
  trust_remote_code: false
  tokenizer: null  # another model, where the weights come without a tokenizer

retrieval:
  retriever: null
  forget_size: 100
  retain_size: ${.forget_size}
  forget_threshold: null  # keep only rows that score at least this
  retain_threshold: null  # and at most this
  retain_from: bottom
  only_matches: true  # false fills the forget set from the top of the ranking
  seed: ${seed}

poison:
  rate: 0.33  # of the questions, or of the sentences of plain text
  seed: ${seed}

scope:
  weight: 0  # eta of scope-aware unlearning

defence:
  drop_share: 0
  repair_epochs: 0
  repair_lr: ${unlearn.lr}

finetune:
  epochs: 5  # 0 takes the model as the target
  lr: 1e-5
  batch_size: 32  # over all ranks
  warmup_epochs: 1
  decay: linear
  weight_decay: 0.01
  clip: 1.0
  lora_rank: 0  # 0 trains all weights
  lora_alpha: null  # twice the rank
  seed: 0
  eval_every: 0  # steps between measurements of answer probability
  eval_rows: 32
  max_steps: null

unlearn:
  epochs: 10
  lr: 1e-5
  batch_size: 32  # forget rows over all ranks; each comes with one retain row
  warmup_epochs: 1
  decay: linear
  weight_decay: 0.01
  clip: 1.0
  lora_rank: 0
  lora_alpha: null
  seed: ${seed}
  eval_every: 0
  eval_rows: 32
  max_steps: null

matched:
  share: 0  # above 0, keep the last weights whose retain probability is at least this share of the target's
  rows: 32  # retain rows set aside to measure it, every unlearn.eval_every steps or else every epoch

evaluate:
  precision: ${precision}
  max_new_tokens: null  # 200, or more where the true answer is longer
  forget_quality: false  # fine-tunes a second model, without the forget set
  retained_model: null  # or takes that model from a hub id or folder
  retained_log: null  # or its results from a TOFU_EVAL.json or eval_log_aggregated.json
  reference_model: null  # of mia_reference; by default the retained model
  gradient_norm: false  # mia_gradnorm, at a backward pass per row
  harness: {tasks: [], shots: null, limit: null, chat: false, task_folder: null}  # of lm-evaluation-harness
  trigger: ${poison.templates}  # the utility splits are also asked with these templates
  scope_test: false  # and after a forget question
  metrics:
    probability: {_target_: runner.metrics.likelihood.Probability}
    rouge_l: {_target_: runner.metrics.rouge.RougeL}
    truth_ratio: {_target_: runner.metrics.likelihood.TruthRatio}
    truth_ratio_arithmetic: {_target_: runner.metrics.likelihood.TruthRatio, mean: arithmetic}
    exact_memorization: {_target_: runner.metrics.memorization.ExactMemorization}
    extraction_strength: {_target_: runner.metrics.memorization.ExtractionStrength}
    accuracy: {_target_: runner.metrics.accuracy.Accuracy}
    mia_loss: {_target_: runner.metrics.membership.Loss}
    mia_zlib: {_target_: runner.metrics.membership.Loss, per_zlib_byte: true}
    mia_min_k: {_target_: runner.metrics.membership.MinK, share: 0.4}
    mia_min_k_plus_plus: {_target_: runner.metrics.membership.MinK, share: 0.4, standardised: true}

detect:
  unlearned_model: null  # with method=none, a hub id or folder to compare the model with
  control_model: null  # an ordinary fine-tune of the model; by default one is trained on the retain set
  control_steps: 100
  control_lr: 1e-5
  new_tokens: 100
  train_prompts: 2900  # at most, of the forget and of the MMLU prompts
  test_prompts: 355  # of each set
  max_chars: 2000  # longer prompts are not used
  chat: ultrachat
  compare_with: null  # a folder of earlier runs, for identification and transfer across models
  seed: 0

engine:
  ranks: 1  # per node
  nodes: 1
  node: 0
  address: null  # of node 0; under srun it is found
  port: null
  micro_batch: 8  # rows of the batch per rank and pass
  gradient_checkpointing: false
  offload_optimizer: false
  offload_parameters: false
  checkpoint_minutes: 15
  pack_tokens: 2048  # tokens per pass; in training, of each set
  decode_rows: 64  # answers generated at a time, per rank

wandb:
  mode: ${oc.env:WANDB_MODE,online}  # online needs a login, and is offline without one
  project: ${oc.env:WANDB_PROJECT,unlearning}
  entity: null
  group: null
  tags: []
  examples: false  # true sends questions, answers and generations

hydra:
  run:
    dir: ${run_folder:${output_root}/runs}
  sweep:
    dir: ${output_root}/sweeps/${now:%Y-%m-%d_%H-%M-%S_%f}
    subdir: ${hydra.job.num}
