# yaml-language-server: $schema=config.schema.json
# A router on small models that anyone can download (about 1 GB in all). It needs a chat back end, such as
# Ollama's, at SMALL_BACKEND and LARGE_BACKEND. For another server, set SMALL_PROVIDER and LARGE_PROVIDER to vllm:
#
#   sr-serve --config examples/router.yaml
#
# These models are stand-bys: its attack guard is one pattern. router-d3.yaml has the ones to deploy.
version: v0.5

listeners:
  - name: chat
    port: ${ROUTER_PORT:-8899}
    apis:
      # A named model skips the guards, so only the routed names are granted.
      chat_completions: {models: [vllm-sr/auto, auto, MoM]}
      systemone: {models: [google/flan-t5-small]}

providers:
  defaults: {model: small}
  models:
    - name: small
      provider_model_id: ${SMALL_MODEL:-qwen3:1.7b}
      reasoning: {family: qwen3}
      pricing: {prompt_per_1m: 0.05, completion_per_1m: 0.2}
      backend_refs: [{endpoint: "${SMALL_BACKEND:-127.0.0.1:11434}", provider: "${SMALL_PROVIDER:-ollama}"}]
    - name: large
      provider_model_id: ${LARGE_MODEL:-qwen3:32b}
      reasoning: {family: qwen3}
      pricing: {prompt_per_1m: 0.4, completion_per_1m: 1.6}
      backend_refs: [{endpoint: "${LARGE_BACKEND:-127.0.0.1:11434}", provider: "${LARGE_PROVIDER:-ollama}"}]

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
      - name: mask
        priority: 200
        rules: {type: pii, name: personal}
        modelRefs: [{model: small, use_reasoning: false}]
        plugins:
          - {type: masking, configuration: {signal: personal}}
      - name: think
        priority: 100
        rules: {type: embedding, name: technical}
        modelRefs: [{model: large, use_reasoning: true}]
      - name: chat
        modelRefs: [{model: small, use_reasoning: false}]
        plugins:
          - type: response_cache
            configuration: {scope: global, semantic: {match: {recall: {min_similarity: 0.8}}}}

global:
  router: {headers: {debug: any}}
  model_catalog:
    bindings: {pii: names}
    embeddings: {default: {deployment: embedder}}
    deployments:
      primary: {artifact: google/flan-t5-small}
      names: {artifact: dslim/bert-base-NER}
      embedder: {artifact: sentence-transformers/all-MiniLM-L6-v2}
