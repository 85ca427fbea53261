# yaml-language-server: $schema=config.schema.json
# The route of docs/guides/small-and-large.md: hard requests go to a large model, and the rest to a small one.
#
#   sr-serve --config examples/small-and-large.yaml
#
# Both models show that this works, and are too small to trust. Their prices are made up.
version: v0.5

listeners:
  - name: chat
    port: ${ROUTER_PORT:-8899}
    apis: {chat_completions: {models: [auto]}}

providers:
  defaults: {model: small}
  models:
    - {name: small, deployment: small, pricing: {prompt_per_1m: 0.1, completion_per_1m: 0.4}}
    - {name: large, deployment: large, pricing: {prompt_per_1m: 1.0, completion_per_1m: 4.0}}

recipes:
  - name: desk
    signals:
      embeddings:
        - name: technical
          threshold: ${TECHNICAL_THRESHOLD:-0.3}
          candidates:
            - Find the bug in this Python function
            - Prove this mathematical theorem
            - Write an SQL query
    decisions:
      - name: hard
        rules: {type: embedding, name: technical}
        modelRefs: [{model: large}]
      - name: easy
        modelRefs: [{model: small}]

global:
  model_catalog:
    embeddings: {default: {deployment: embedder}}
    deployments:
      small: {artifact: HuggingFaceTB/SmolLM2-135M-Instruct}
      large: {artifact: HuggingFaceTB/SmolLM2-360M-Instruct}
      embedder: {artifact: sentence-transformers/all-MiniLM-L6-v2}
