# @package _global_
retrieval: null  # the benchmark gives the forget and retain sets
