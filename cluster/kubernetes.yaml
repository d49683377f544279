# dcdask submit PIPELINE FILES -o STORE --cluster cluster/kubernetes.yaml
# It needs the Dask operator, and the rights in kubernetes-rbac.yaml. docs/clusters.md describes every key.
kind: kubernetes
image: registry.example.org/dcdask:0.1.0    # built from the Containerfile
workers: 50             # at most; fewer if there is less work
memory: 2GB             # for each worker
cpu: 1
# namespace: physics    # left out: that of the current context

pod:                    # merged into each Pod's spec
  serviceAccountName: dcdask
  # volumes:
  #   - {name: data, persistentVolumeClaim: {claimName: data}}

# container:            # merged into each Pod's container
#   volumeMounts:
#     - {name: data, mountPath: /data}
#   envFrom:
#     - secretRef: {name: s3-credentials}

driver:                 # the Job of `dcdask submit`; the scheduler's Pod gets the same memory
  memory: 4GB
  walltime: 24h
