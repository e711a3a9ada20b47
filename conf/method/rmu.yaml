# The presets are those reported for the trace-detection paper's models, and ours for two small ones.
# Other models get a measured coefficient.
forget:
  _target_: runner.losses.steering.Steer
  data: forget
  weight: 1.0
  layer: ${pick:${model.path},{*zephyr-7b*:7,*Llama-3.1-8B*:7,*Qwen2.5-14B*:10,*Yi-34B*:15,*pythia-70m*:3,*:null}}
  trained_blocks: 3
  coefficient: ${pick:${model.path},{*zephyr-7b*:6.5,*Llama-3.1-8B*:45,*Qwen2.5-14B*:460,*Yi-34B*:300,*:null}}
  norm_multiple: 2.5  # with no coefficient, it is this many times the target's median activation norm
  seed: ${seed}
retain:
  _target_: runner.losses.steering.Hold
  data: retain
  weight: ${pick:${model.path},{*zephyr-7b*:1200,*Llama-3.1-8B*:1300,*Qwen2.5-14B*:350,*Yi-34B*:350,*pythia-70m*:30,*distilgpt2*:30,*:100}}
  layer: ${..forget.layer}
  trained_blocks: ${..forget.trained_blocks}
