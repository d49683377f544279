# dcdask convert PIPELINE FILES -o STORE --cluster cluster/htcondor.yaml
# Try it first with `dcdask cluster check`. docs/clusters.md describes every key.
kind: htcondor
workers: 100            # at most; fewer if there is less work. Each takes one core
memory: 2GB             # for each worker
disk: 1GB               # for each job
wait: 30m               # the run fails if it has had no worker for this long

# directives:           # lines of the submit file. HTCondor leaves the wall time to each site
#   MY.JobFlavour: '"longlunch"'
#   use_x509userproxy: true

# setup:                # shell lines, run before Python starts
#   - source /cvmfs/example.org/setup.sh
# python: /shared/venv/bin/python     # left out: the Python that runs dcdask

# port: 8786            # where a firewall opens only some ports
# worker_options: [--worker-port, "10000:10100"]
