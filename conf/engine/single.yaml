zero_stage: 0
