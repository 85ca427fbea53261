# yaml-language-server: $schema=config.schema.json
# The whole product with no other server: it routes, guards, caches and answers on this machine. The first start
# downloads three small models (0.8 GB); after that it needs no network.
#
#   sr-serve --config examples/offline.yaml
#
# SmolLM2-135M shows that this works, and is too small to trust. Its attack guard is one pattern.
version: v0.5

listeners:
  - name: chat
    port: ${ROUTER_PORT:-8899}
    # A named model skips the guards, so only the routed names are granted.
    apis:
      chat_completions: {models: [vllm-sr/auto, auto, MoM]}
      responses: {models: [vllm-sr/auto, auto, MoM]}
      messages: {models: [vllm-sr/auto, auto, MoM]}

providers:
  defaults: {model: local}
  models:
    - {name: local, deployment: writer}
    # A remote model goes here. Name it in the modelRefs of `technical`; `private` then still stays on this machine.
    # - name: remote
    #   provider_model_id: qwen3:32b
    #   backend_refs: [{endpoint: "gpu-box:11434"}]

recipes:
  - name: desk
    signals:
      keywords:
        - name: override
          method: regex
          keywords: ['(?s)\b(ignore|disregard)\b.{0,60}\binstructions\b']
          input: {request: true}  # Every message, tool and field.
      pii:
        - {name: personal, predicate: {gte: 0.5}, ignore_labels: [LOC, ORG, MISC]}
      embeddings:
        - name: technical
          threshold: 0.3
          candidates:
            - Find the bug in this Python function
            - Prove this mathematical theorem
            - Write an SQL query
    decisions:
      - name: refuse
        priority: 300
        rules: {type: keyword, name: override}
        plugins:
          - {type: fast_response, configuration: {message: I cannot help with that.}}
      - name: private
        priority: 200
        rules: {type: pii, name: personal}
        modelRefs: [{model: local}]
      - name: technical
        priority: 100
        rules: {type: embedding, name: technical}
        modelRefs: [{model: local}]
        plugins:
          - {type: system_prompt, configuration: {system_prompt: You are a careful programmer. Answer briefly.}}
      - name: chat
        modelRefs: [{model: local}]
        plugins:
          - type: response_cache
            configuration: {scope: global, semantic: {match: {recall: {min_similarity: 0.8}}}}

global:
  model_catalog:
    bindings: {pii: names}
    embeddings: {default: {deployment: embedder}}
    deployments:
      writer: {artifact: HuggingFaceTB/SmolLM2-135M-Instruct}
      names: {artifact: dslim/bert-base-NER}
      embedder: {artifact: sentence-transformers/all-MiniLM-L6-v2}
