# UNTESTED: no cluster has run this file.
# Build the image from the Containerfile, push it to your registry, and put its name below.
apiVersion: v1
kind: Namespace
metadata:
  name: sonde
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: sonde
  namespace: sonde
data:
  sonde.ini: |
    [daemon]
    ; The pod's own address. Any pod can reach it, unless a NetworkPolicy or basic_auth_file says no.
    listen = 0.0.0.0:19435
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: sonde
  namespace: sonde
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: sonde
  template:
    metadata:
      labels:
        app.kubernetes.io/name: sonde
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "19435"
    spec:
      # sonde finds nginx and database servers through the node's /proc.
      hostPID: true
      automountServiceAccountToken: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: sonde
          image: sonde:0.2.0
          args: [run, -c, /etc/sonde/sonde.ini]
          ports:
            - name: metrics
              containerPort: 19435
          readinessProbe:
            httpGet: {path: /-/ready, port: metrics}
          livenessProbe:
            httpGet: {path: /-/healthy, port: metrics}
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            limits: {memory: 256Mi}
          securityContext:
            # Kubernetes gives added capabilities to root only.
            runAsUser: 0
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              # SYS_RESOURCE lifts the limit on locked memory, which BPF maps count against before Linux 5.11.
              add: [BPF, PERFMON, SYS_ADMIN, SYS_PTRACE, DAC_READ_SEARCH, LEASE, SYS_RESOURCE]
            # The default profiles keep a container out of other processes' /proc entries.
            appArmorProfile: {type: Unconfined}
            seLinuxOptions: {type: spc_t}
          volumeMounts:
            - {name: settings, mountPath: /etc/sonde, readOnly: true}
            # The node's whole tree, which the unit, container_id and pod_uid labels come from.
            - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true}
            # The names in these two directories give those of containers and pods. Images need the runtime's too.
            - {name: pod-logs, mountPath: /var/log/pods, readOnly: true}
            - {name: container-logs, mountPath: /var/log/containers, readOnly: true}
      volumes:
        - name: settings
          configMap: {name: sonde}
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        - name: pod-logs
          hostPath: {path: /var/log/pods, type: Directory}
        - name: container-logs
          hostPath: {path: /var/log/containers, type: Directory}
