apiVersion: v1
kind: Namespace
metadata:
  name: sr-onnx
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
