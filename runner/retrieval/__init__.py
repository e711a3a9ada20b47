"""From unwanted generations to the forget and retain sets of a corpus."""
