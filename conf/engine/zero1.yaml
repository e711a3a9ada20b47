zero_stage: 1
ranks: ${oc.decode:${oc.env:SLURM_GPUS_ON_NODE,'1'}}
# Only srun sets these, and only srun starts the command on every node.
nodes: ${oc.decode:${oc.env:SLURM_STEP_NUM_NODES,'1'}}
node: ${oc.decode:${oc.env:SLURM_NODEID,'0'}}
