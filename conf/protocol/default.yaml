# @package _global_
protocol: default
