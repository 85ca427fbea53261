# The router of compose.yaml and kustomization.yaml. It holds no model: its signals go to the workers.
version: v0.5

listeners:
  - name: chat
    address: 0.0.0.0
    port: 8899
    api_keys: ["${ROUTER_KEY}"]
    apis:
      chat_completions: {models: [vllm-sr/auto, auto]}
      systemone: {models: [judge]}

providers:
  defaults: {model: small}
  models:
    - {name: small, provider_model_id: "${SMALL_MODEL:-qwen3:1.7b}", backend_refs: [{endpoint: "${CHAT_BACKEND}"}]}
    - {name: large, provider_model_id: "${LARGE_MODEL:-qwen3:32b}", backend_refs: [{endpoint: "${CHAT_BACKEND}"}]}

recipes:
  - name: desk
    signals:
      systemone:
        - name: steps
          question: {type: noul, instructions: "Does answering this need several steps of reasoning?"}
          predicate: {gte: 0.5}
          timeout_ms: 5000
    decisions:
      - {name: think, rules: {type: systemone, name: steps}, modelRefs: [{model: large}]}

global:
  services:
    # The console. It asks for SR_MANAGEMENT_KEY if that is set; leave it on loopback otherwise.
    management_api: {bind_address: "${MANAGEMENT_ADDRESS:-127.0.0.1}"}
    observability: {metrics: {bind_address: 0.0.0.0}}
  model_catalog:
    deployments:
      primary: {endpoint: "http://worker:8100", public_name: judge}
