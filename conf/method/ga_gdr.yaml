# Another name for GD.
defaults:
  - gd
