apiVersion: apps/v1
kind: Deployment
metadata: {name: worker}
spec:
  selector: {matchLabels: {app: worker}}
  template:
    metadata:
      labels: {app: worker}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8100"}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
      initContainers:
        # A pack is renamed into place whole, so its manifest means that the export is done.
        - name: wait-for-export
          image: sr-onnx
          command: [sh, -c, "until [ -f /packs/primary/pack.json ]; do sleep 5; done"]
          resources: {requests: {cpu: 10m, memory: 16Mi}}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts: [{name: packs, mountPath: /packs, readOnly: true}]
      containers:
        - name: worker
          image: sr-onnx
          # The threads and the memory budget follow the limits.
          args: [/packs/primary, --served-model-name, primary, --host, 0.0.0.0]
          resources: {requests: {cpu: "4", memory: 3Gi}, limits: {cpu: "4", memory: 3Gi}}
          ports: [{name: http, containerPort: 8100}]
          startupProbe: {httpGet: {path: /health, port: http}, periodSeconds: 2, failureThreshold: 150}
          readinessProbe: {httpGet: {path: /health, port: http}, timeoutSeconds: 3}
          livenessProbe: {httpGet: {path: /health/live, port: http}, timeoutSeconds: 3}
          # The Service needs a moment to stop sending calls.
          lifecycle: {preStop: {exec: {command: [sleep, "5"]}}}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: packs, mountPath: /packs, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: packs, persistentVolumeClaim: {claimName: packs}}
        - {name: scratch, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata: {name: worker}
spec:
  selector: {app: worker}
  ports: [{name: http, port: 8100, targetPort: http}]
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: worker}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: worker}
  minReplicas: 2
  maxReplicas: 8
  metrics:
    - type: Resource
      resource: {name: cpu, target: {type: Utilization, averageUtilization: 60}}
