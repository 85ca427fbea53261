# yaml-language-server: $schema=config.schema.json
# One keyed port for an application's whole traffic: chat in three formats, embeddings, rerank, classify and questions.
# The first start downloads five small models.
#
#   GATEWAY_KEY=change-me sr-serve --config examples/gateway.yaml
#
# SmolLM2-135M shows that this works, and is too small to trust.
version: v0.5

listeners:
  - name: app
    port: ${GATEWAY_PORT:-8899}
    api_keys: ["${GATEWAY_KEY}"]
    apis:
      chat_completions: {}
      responses: {}
      messages: {}
      embeddings: {models: [embed]}
      rerank: {models: [rank]}
      classify: {models: [names]}
      systemone: {models: [judge]}
    # For a page that calls this port from a browser:
    # cors: {allowed_origins: ["https://app.example.com"]}

providers:
  defaults: {model: local}
  models:
    - {name: local, deployment: writer}

global:
  services:
    ratelimit:
      providers:
        - type: local-limiter
          rules:
            - {name: each-key, match: {api_key: "*"}, requests_per_unit: 600, unit: minute}
  model_catalog:
    deployments:
      writer: {artifact: HuggingFaceTB/SmolLM2-135M-Instruct}
      embedder: {artifact: sentence-transformers/all-MiniLM-L6-v2, public_name: embed}
      reranker: {artifact: cross-encoder/ms-marco-MiniLM-L6-v2, public_name: rank}
      tagger: {artifact: dslim/bert-base-NER, public_name: names}
      decider: {artifact: google/flan-t5-base, public_name: judge}
    admission:
      embedder: {max_concurrency: 4, max_queue: 64}
      reranker: {max_concurrency: 4, max_queue: 64}
