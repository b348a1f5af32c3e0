# snakemake --workflow-profile profiles/slurm all
executor: slurm
jobs: 50
# One Slurm job for a case's golden, runs and checks. Builds and the gate run where Snakemake does.
groups:
  golden: case
  run: case
  check: case
default-resources:
  runtime: 20  # minutes for each step
  # slurm_partition: npu
  # slurm_account: my-project
latency-wait: 60
slurm-init-seconds-before-status-checks: 5
# For a cluster without accounting:
# slurm-no-account: true
# slurm-status-command: squeue

scheduler: greedy
keep-going: true
nolock: true
rerun-incomplete: true
logger: kernelgold
quiet: [reason]
