# yaml-language-server: $schema=config.schema.json
# The route of docs/guides/learn-a-route.md: a pack that was learned from tickets.csv sends each ticket to its team.
#
#   sr-learn examples/tickets.csv
#   sr-serve --config examples/tickets.yaml
#
# A model wrote and labelled tickets.csv and tickets-test.csv. They show the steps, and are no benchmark.
version: v0.5

listeners:
  - name: chat
    port: ${ROUTER_PORT:-8899}
    apis: {chat_completions: {models: [vllm-sr/auto, auto, MoM]}}

providers:
  defaults: {model: small}
  models:
    - {name: small, backend_refs: [{endpoint: "127.0.0.1:8001"}]}
    - {name: large, backend_refs: [{endpoint: "127.0.0.1:8002"}]}

recipes:
  - name: desk
    strategy: confidence
    signals:
      classifiers:
        - name: team
          deployment: tickets
          labels: [account, billing, shipping, technical]
          predicate: {gte: "${TEAM_THRESHOLD:-0.9}"}
    decisions:
      - name: account
        rules: {type: classifier, name: team, label: account}
        modelRefs: [{model: small}]
      - name: billing
        rules: {type: classifier, name: team, label: billing}
        modelRefs: [{model: small}]
      - name: shipping
        rules: {type: classifier, name: team, label: shipping}
        modelRefs: [{model: small}]
      - name: technical
        rules: {type: classifier, name: team, label: technical}
        modelRefs: [{model: large}]

global:
  model_catalog:
    deployments:
      tickets: {artifact: tickets}
