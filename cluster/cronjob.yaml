# Every hour, convert what has arrived, with workers from kubernetes.yaml. Set the image and the two URLs, then:
#   kubectl create configmap dcdask-jets --from-file=pipeline.yaml --from-file=cluster/kubernetes.yaml
#   kubectl create secret generic s3-credentials --from-env-file=s3.env
#   kubectl apply -f cluster/kubernetes-rbac.yaml -f cluster/cronjob.yaml
# The last line of a Job's log is the run's JSON.
apiVersion: batch/v1
kind: CronJob
metadata: {name: dcdask-jets}
spec:
  schedule: "17 * * * *"
  concurrencyPolicy: Forbid     # an overlap would be safe, but would do some work twice
  jobTemplate:
    spec:
      backoffLimit: 0           # the next run resumes
      activeDeadlineSeconds: 43200
      template:
        spec:
          serviceAccountName: dcdask
          restartPolicy: Never
          containers:
            - name: driver
              image: registry.example.org/dcdask:0.1.0
              command: [dcdask, convert, /run/settings/pipeline.yaml, "s3://physics/incoming/"]
              args: [-o, "s3://physics/jets.zarr", --append, --settle, "600", --cluster, /run/settings/kubernetes.yaml, --json]
              envFrom:
                - secretRef: {name: s3-credentials}
              resources:
                requests: {cpu: 500m, memory: 4G}
              volumeMounts:
                - {name: settings, mountPath: /run/settings, readOnly: true}
          volumes:
            - {name: settings, configMap: {name: dcdask-jets}}
