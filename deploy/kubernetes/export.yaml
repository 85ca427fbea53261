# The model is exported once, to a volume that every worker reads.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: packs}
spec:
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 10Gi}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: export}
spec:
  backoffLimit: 3
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: export
          image: sr-onnx
          command: [sr-export, vllm-sr/d3-edge, --output, /packs/primary]
          resources: {requests: {cpu: "1", memory: 3Gi}, limits: {memory: 3Gi}}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: packs, mountPath: /packs}
            - {name: scratch, mountPath: /data}
            - {name: scratch, mountPath: /tmp, subPath: tmp}
      volumes:
        - {name: packs, persistentVolumeClaim: {claimName: packs}}
        - {name: scratch, emptyDir: {}}
