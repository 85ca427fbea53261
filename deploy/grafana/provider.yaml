apiVersion: 1
providers:
  - {name: sr-onnx, type: file, options: {path: /etc/sr-onnx}}
