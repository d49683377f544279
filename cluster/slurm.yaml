# dcdask convert PIPELINE FILES -o STORE --cluster cluster/slurm.yaml
# Try it first with `dcdask cluster check`. docs/clusters.md describes every key.
kind: slurm
workers: 100            # at most; fewer if there is less work. Each takes one core
memory: 2GB             # for each worker
walltime: 1h            # of each job. Short jobs start sooner, and one that runs out is replaced
wait: 30m               # the run fails if it has had no worker for this long

# partition: short
# account: physics
# workers_per_job: 8    # where the site limits the number of jobs
# directives: [--qos=normal, --constraint=el9]

# setup:                # shell lines, run before Python starts
#   - module load gcc
# python: /shared/venv/bin/python     # left out: the Python that runs dcdask
# folder: /shared/me/dcdask-jobs      # logs and temporary keys; the nodes must see it
# interface: ib0        # if the nodes cannot reach this machine at its usual address

driver:                 # the job of `dcdask submit`
  memory: 4GB
  walltime: 24h
