# yaml-language-server: $schema=config.schema.json
# The config of docs/guides/small-box.md: one pack that was exported elsewhere, behind a key.
#
#   BOX_KEY=change-me PACKS=$PWD/box sr-serve --config examples/small-box.yaml -e
version: v0.5

listeners:
  - name: app
    address: 127.0.0.1
    port: ${BOX_PORT:-8899}
    api_keys: ["${BOX_KEY}"]
    apis: {embeddings: {models: [embed]}}

global:
  model_catalog:
    deployments:
      embedder: {artifact: "${PACKS:-/opt/sr-onnx/packs}/embedder", public_name: embed}
