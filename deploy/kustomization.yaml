# kubectl apply -k deploy
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: sr-onnx
resources:
  - kubernetes/namespace.yaml
  - kubernetes/export.yaml
  - kubernetes/workers.yaml
  - kubernetes/routers.yaml
configMapGenerator:
  - {name: router, files: [config.yaml=router.yaml]}
images:
  # Where you pushed the image of deploy/Dockerfile.
  - {name: sr-onnx, newName: registry.example.com/sr-onnx, newTag: 0.1.0}
