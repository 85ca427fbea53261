apiVersion: apps/v1
kind: Deployment
metadata: {name: router}
spec:
  replicas: 2
  selector: {matchLabels: {app: router}}
  template:
    metadata:
      labels: {app: router}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9190"}
    spec:
      terminationGracePeriodSeconds: 45
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: router
          image: sr-onnx
          args: [--config, /etc/sr-onnx/config.yaml]
          # ROUTER_KEY and CHAT_BACKEND, and perhaps SMALL_MODEL, LARGE_MODEL and SR_MANAGEMENT_KEY.
          envFrom: [{secretRef: {name: router}}]
          resources: {requests: {cpu: 500m, memory: 256Mi}, limits: {memory: 1Gi}}
          ports: [{name: http, containerPort: 8899}, {name: metrics, containerPort: 9190}]
          # It waits for the first worker. If they all go later, chat still has its default model.
          startupProbe: {httpGet: {path: /ready, port: http}, periodSeconds: 2, failureThreshold: 900}
          readinessProbe: {httpGet: {path: /health, port: http}, timeoutSeconds: 3}
          livenessProbe: {httpGet: {path: /health, port: http}, timeoutSeconds: 3}
          lifecycle: {preStop: {exec: {command: [sleep, "5"]}}}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: config, mountPath: /etc/sr-onnx, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: router}}
        - {name: scratch, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata: {name: router}
spec:
  selector: {app: router}
  ports: [{name: http, port: 8899, targetPort: http}]
