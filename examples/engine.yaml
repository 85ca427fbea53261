# yaml-language-server: $schema=config.schema.json
# Two replicas of one decision model behind a key: sr-serve --config examples/engine.yaml -e
version: v0.5

listeners:
  - name: questions
    port: 8899
    api_keys: ["${ENGINE_KEY:-change-me}"]
    apis:
      systemone:
        models: [judge]

global:
  model_catalog:
    deployments:
      primary:
        artifact: google/flan-t5-base
        public_name: judge
        max_num_seqs: 16
        replicas: [{device: cpu}, {device: cpu}]
