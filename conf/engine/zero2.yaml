defaults:
  - zero1
  - _self_

zero_stage: 2
