# Tickets name this Service. For machines outside the cluster, expose it and change --advertise.
apiVersion: v1
kind: Service
metadata: {name: fanwave}
spec:
  selector: {app: fanwave-coordinator}
  ports: [{name: lab, port: 7420}]
---
# It may do nothing until pool-account.yaml gives it a role.
apiVersion: v1
kind: ServiceAccount
metadata: {name: fanwave-coordinator}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: fanwave-coordinator}
spec:
  serviceName: fanwave
  replicas: 1
  selector: {matchLabels: {app: fanwave-coordinator}}
  template:
    metadata: {labels: {app: fanwave-coordinator}}
    spec:
      serviceAccountName: fanwave-coordinator
      automountServiceAccountToken: true
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, fsGroupChangePolicy: OnRootMismatch, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: coordinator
          image: fanwave:0.1.0
          imagePullPolicy: IfNotPresent
          args: [coordinator, --state, /state/lab, --listen, "0.0.0.0:7420", --advertise, "fanwave:7420", --json]
          env: [{name: XDG_CONFIG_HOME, value: /etc}]
          ports: [{name: lab, containerPort: 7420}]
          readinessProbe: {tcpSocket: {port: lab}}
          resources: {requests: {cpu: 500m, memory: 1Gi}}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts: [{name: state, mountPath: /state}, {name: config, mountPath: /etc/fanwave, readOnly: true}]
      # Its fanwave.toml, if there is one. See pool.toml.
      volumes: [{name: config, configMap: {name: fanwave, optional: true}}]
  volumeClaimTemplates:
    - metadata: {name: state}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 100Gi}}}
