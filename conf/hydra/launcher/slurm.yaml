defaults:
  - submitit_slurm

# One task per node, which starts that node's ranks itself.
nodes: ${engine.nodes}
tasks_per_node: 1
gpus_per_node: ${engine.ranks}
cpus_per_task: 8
name: unlearn
timeout_min: 240
# A job that is pre-empted or runs out of time is queued again, and resumes from its last snapshot.
max_num_timeout: 10
additional_parameters: {requeue: true}
