global: {scrape_interval: 15s, evaluation_interval: 15s}
rule_files: [alerts.yml]
scrape_configs:
  - {job_name: sr-onnx-worker, static_configs: [{targets: ["worker:8100"]}]}
  - {job_name: sr-onnx-router, static_configs: [{targets: ["router:9190"]}]}
