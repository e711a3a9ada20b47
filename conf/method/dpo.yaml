# Another name for IdkDPO.
defaults:
  - idk_dpo
