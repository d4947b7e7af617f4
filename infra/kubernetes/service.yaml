apiVersion: apps/v1
kind: Deployment
metadata: { name: nilm-service }
spec:
  replicas: 2
  selector: { matchLabels: { app: nilm-service } }
  template:
    metadata: { labels: { app: nilm-service } }
    spec:
      securityContext: { runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000 }
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 100
      containers:
        - name: service
          image: nilm
          command: [nilm, serve, --model, "s3://nilm/models", --lake, "s3://nilm/lake", --host, 0.0.0.0]
          envFrom: [{ secretRef: { name: nilm-storage-reader } }]
          env:
            - name: NILM_API_KEY
              valueFrom: { secretKeyRef: { name: nilm, key: api-key } }
          startupProbe: { httpGet: { path: /readyz, port: 3000 }, periodSeconds: 3, failureThreshold: 120 }
          readinessProbe: { httpGet: { path: /readyz, port: 3000 }, timeoutSeconds: 5 }
          livenessProbe: { httpGet: { path: /livez, port: 3000 }, timeoutSeconds: 5 }
          # Calls keep arriving for a moment after a pod is told to stop.
          lifecycle: { preStop: { exec: { command: [sleep, "5"] } } }
          resources: { requests: { cpu: "1", memory: 512Mi }, limits: { memory: 2Gi } }
---
apiVersion: v1
kind: Service
metadata: { name: nilm-service }
spec:
  selector: { app: nilm-service }
  ports: [{ port: 3000 }]
