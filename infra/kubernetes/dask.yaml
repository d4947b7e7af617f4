apiVersion: apps/v1
kind: Deployment
metadata: { name: dask-scheduler }
spec:
  replicas: 1
  strategy: { type: Recreate } # it keeps state in memory, so two must never run at once
  selector: { matchLabels: { app: dask-scheduler } }
  template:
    metadata: { labels: { app: dask-scheduler } }
    spec:
      securityContext: { runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000 }
      automountServiceAccountToken: false
      enableServiceLinks: false
      containers:
        - name: scheduler
          image: nilm
          command: [dask, scheduler, --no-dashboard]
          readinessProbe: { tcpSocket: { port: 8786 } }
          resources: { requests: { cpu: 500m, memory: 512Mi }, limits: { memory: 2Gi } }
---
apiVersion: v1
kind: Service
metadata: { name: dask-scheduler }
spec:
  selector: { app: dask-scheduler }
  ports: [{ port: 8786 }]
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: dask-worker }
spec:
  replicas: 4
  selector: { matchLabels: { app: dask-worker } }
  template:
    metadata: { labels: { app: dask-worker } }
    spec:
      securityContext: { runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000 }
      automountServiceAccountToken: false
      enableServiceLinks: false
      containers:
        - name: worker
          image: nilm
          command: [dask, worker, "tcp://dask-scheduler:8786", --nthreads, "1", --memory-limit, 2GB]
          envFrom: [{ secretRef: { name: nilm-storage } }]
          resources: { requests: { cpu: "1", memory: 1Gi }, limits: { memory: 2Gi } }
---
# Dask runs whatever it is sent, so only the flows and Dask itself may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: dask }
spec:
  podSelector:
    matchExpressions: [{ key: app, operator: In, values: [dask-scheduler, dask-worker] }]
  ingress:
    - from:
        - podSelector:
            matchExpressions: [{ key: app, operator: In, values: [dask-scheduler, dask-worker, flows] }]
