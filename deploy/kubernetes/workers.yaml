# The ticket comes first:
#   kubectl exec fanwave-coordinator-0 -- fanwave invite worker --state /state/lab |
#     kubectl create secret generic fanwave-worker --from-file=ticket=/dev/stdin
# A worker measures its container's limits. Its pod's name is its own, so it keeps that when it restarts.
# Its state outlives the container, so that after a kill for memory it can say which unit caused it.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: fanwave-worker}
spec:
  replicas: 2
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: fanwave-worker}}
  template:
    metadata: {labels: {app: fanwave-worker}}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: worker
          image: fanwave:0.1.0
          imagePullPolicy: IfNotPresent
          args: [worker, --state, /state/worker, --json]
          env: [{name: FANWAVE_TICKET, valueFrom: {secretKeyRef: {name: fanwave-worker, key: ticket}}}]
          resources: {limits: {cpu: 4, memory: 8Gi}}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts: [{name: state, mountPath: /state}]
      volumes: [{name: state, emptyDir: {}}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: fanwave-gpu-worker}
spec:
  replicas: 1
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: fanwave-gpu-worker}}
  template:
    metadata: {labels: {app: fanwave-gpu-worker}}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
      tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
      containers:
        - name: worker
          image: fanwave:0.1.0
          imagePullPolicy: IfNotPresent
          args: [worker, --state, /state/worker, --json]
          env: [{name: FANWAVE_TICKET, valueFrom: {secretKeyRef: {name: fanwave-worker, key: ticket}}}]
          resources: {limits: {cpu: 8, memory: 32Gi, nvidia.com/gpu: 1}}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts: [{name: state, mountPath: /state}]
      volumes: [{name: state, emptyDir: {}}]
