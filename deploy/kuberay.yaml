# A cluster for the KubeRay operator. This file has never been applied to Kubernetes.
# Build deploy/Dockerfile, name the image below, and make a ReadWriteMany claim named shardjoin. Then:
#
#   export RAY_AUTH_TOKEN=$(openssl rand -hex 32)
#   printf %s "$RAY_AUTH_TOKEN" | kubectl create secret generic shardjoin-token --from-file=auth_token=/dev/stdin
#   kubectl apply -f deploy/kuberay.yaml
#   kubectl port-forward "$(kubectl get pod -o name -l ray.io/cluster=shardjoin,ray.io/node-type=head)" 6380 &
#   shardjoin submit ctr.sql --address 127.0.0.1:6380
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: shardjoin
spec:
  rayVersion: "2.61.0"
  headGroupSpec:
    rayStartParams:
      dashboard-host: 127.0.0.1  # the operator's probe needs Ray's API server, which has no TLS
      disable-usage-stats: "true"
      node-ip-address: $POD_IP
      num-gpus: "0"
      resources: &no-tpu '"{\"TPU\": 0}"'  # or Ray may ask the cloud about them
      object-store-memory: "2147483648"
      object-spilling-directory: /work
    template:
      spec:
        securityContext: &user {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
        automountServiceAccountToken: false
        # The operator sets FQ_RAY_IP to the head's name. Its own init container, which needs these files, comes later.
        initContainers: &certify
          - name: certify
            image: &image registry.example/shardjoin:0.1.0
            command: [sh, -c, 'shardjoin cluster certify /tls --host "$POD_IP" --host "$FQ_RAY_IP"']
            env: &env
              - {name: RAY_AUTH_MODE, value: token}
              - name: RAY_AUTH_TOKEN
                valueFrom:
                  secretKeyRef: {name: shardjoin-token, key: auth_token}
              - name: POD_IP
                valueFrom:
                  fieldRef: {fieldPath: status.podIP}
              - {name: RAY_USE_TLS, value: "1"}
              - {name: RAY_TLS_CA_CERT, value: /tls/ca.pem}
              - {name: RAY_TLS_SERVER_CERT, value: /tls/node.pem}
              - {name: RAY_TLS_SERVER_KEY, value: /tls/node.key}
              - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
              - {name: RAY_task_events_report_interval_ms, value: "0"}
              - {name: RAY_worker_niceness, value: "0"}
              - {name: RAY_health_check_period_ms, value: "1000"}
              - {name: RAY_health_check_timeout_ms, value: "5000"}
              - {name: RAY_health_check_failure_threshold, value: "4"}
              - {name: OPENBLAS_NUM_THREADS, value: "1"}
              - {name: SHARDJOIN_HOME, value: /shared/home}  # so that the list of jobs outlasts the head
              - {name: TMPDIR, value: /work}
              - {name: RAY_TMPDIR, value: /tmp}
            resources:
              limits: {cpu: "1", memory: 512Mi}
            volumeMounts: &mounts
              - {name: shared, mountPath: /shared}
              - {name: work, mountPath: /work}
              - {name: tls, mountPath: /tls}
        containers:
          - name: ray-head
            image: *image
            workingDir: /shared  # relative paths in scripts start here
            # The operator runs this before `ray start`. It serves clients, and is started again if it ends.
            args:
              - >-
                (while true; do shardjoin cluster serve --listen 0.0.0.0 --port 6380 --address 127.0.0.1:6379;
                sleep 2; done &)
            env: *env
            resources:
              limits: {cpu: "2", memory: 8Gi}
            volumeMounts: *mounts
        volumes: &volumes
          - name: shared
            persistentVolumeClaim: {claimName: shardjoin}
          - name: work
            emptyDir: {}
          - name: tls
            emptyDir: {medium: Memory}
  workerGroupSpecs:
    - groupName: workers
      replicas: 2
      minReplicas: 0
      maxReplicas: 16
      rayStartParams:
        node-ip-address: $POD_IP
        num-gpus: "0"
        resources: *no-tpu
        object-store-memory: "2147483648"
        object-spilling-directory: /work
      template:
        spec:
          securityContext: *user
          automountServiceAccountToken: false
          initContainers: *certify
          containers:
            - name: ray-worker
              image: *image
              workingDir: /shared
              env: *env
              resources:
                limits: {cpu: "8", memory: 16Gi}
              volumeMounts: *mounts
          volumes: *volumes
---
# Ray's agents and metrics speak plain HTTP. Others reach only the port for clients.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: shardjoin
spec:
  podSelector: &pods
    matchLabels: {ray.io/cluster: shardjoin}
  policyTypes: [Ingress]
  ingress:
    - from: [{podSelector: *pods}]
    - ports: [{port: 6380}]
