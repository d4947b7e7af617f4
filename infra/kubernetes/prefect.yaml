apiVersion: apps/v1
kind: Deployment
metadata: { name: prefect }
spec:
  replicas: 1
  strategy: { type: Recreate } # it keeps state in memory, so two must never run at once
  selector: { matchLabels: { app: prefect } }
  template:
    metadata: { labels: { app: prefect } }
    spec:
      securityContext: { runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000 }
      automountServiceAccountToken: false
      enableServiceLinks: false
      containers:
        - name: server
          image: nilm
          command: [prefect, server, start, --host, 0.0.0.0]
          env:
            - name: PREFECT_SERVER_DATABASE_CONNECTION_URL
              valueFrom: { secretKeyRef: { name: nilm, key: database-url } }
            - name: PREFECT_SERVER_API_AUTH_STRING
              valueFrom: { secretKeyRef: { name: nilm, key: prefect-login } }
            - { name: PREFECT_UI_API_URL, value: "http://127.0.0.1:4200/api" }
          readinessProbe: { httpGet: { path: /api/health, port: 4200 } }
          resources: { requests: { cpu: 250m, memory: 512Mi }, limits: { memory: 2Gi } }
---
apiVersion: v1
kind: Service
metadata: { name: prefect }
spec:
  selector: { app: prefect }
  ports: [{ port: 4200 }]
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: flows }
spec:
  replicas: 1
  selector: { matchLabels: { app: flows } }
  template:
    metadata: { labels: { app: flows } }
    spec:
      securityContext: { runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000 }
      automountServiceAccountToken: false
      enableServiceLinks: false
      containers:
        - name: worker
          image: nilm
          command: [sh, -c, "nilm deploy --settings /etc/nilm/nilm.toml && exec prefect worker start --pool nilm"]
          envFrom: [{ secretRef: { name: nilm-storage } }]
          env:
            - { name: PREFECT_API_URL, value: "http://prefect:4200/api" }
            - name: PREFECT_API_AUTH_STRING
              valueFrom: { secretKeyRef: { name: nilm, key: prefect-login } }
          volumeMounts: [{ name: settings, mountPath: /etc/nilm }]
          resources: { requests: { cpu: "2", memory: 4Gi }, limits: { memory: 8Gi } }
      volumes:
        - { name: settings, configMap: { name: nilm-settings } }
