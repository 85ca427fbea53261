# ROUTER_KEY=... CHAT_BACKEND=... GRAFANA_PASSWORD=... docker compose -f deploy/compose.yaml up
name: sr-onnx

x-service: &service
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-sr-onnx: &sr-onnx
  <<: *service
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  read_only: true
  tmpfs: [/tmp]

services:
  worker:
    <<: *sr-onnx
    command: ["${MODEL:-vllm-sr/d3-edge}", --served-model-name, primary, --host, 0.0.0.0]
    ports: ["127.0.0.1:8100:8100"]
    volumes: ["models:/data"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8100/health')"]
      start_period: 15m

  router:
    <<: *sr-onnx
    command: [--config, /etc/sr-onnx/config.yaml]
    environment:
      ROUTER_KEY: ${ROUTER_KEY:?set ROUTER_KEY to the key that clients will send}
      CHAT_BACKEND: ${CHAT_BACKEND:?set CHAT_BACKEND to the host:port of an OpenAI-compatible server}
      SMALL_MODEL:
      LARGE_MODEL:
      # Other containers could reach the console too, so it leaves this one's loopback only if it has a key.
      SR_MANAGEMENT_KEY:
      MANAGEMENT_ADDRESS: ${SR_MANAGEMENT_KEY:+0.0.0.0}
    ports: ["127.0.0.1:8899:8899", "127.0.0.1:8080:8080"]
    volumes: ["./router.yaml:/etc/sr-onnx/config.yaml:ro"]
    stop_grace_period: 45s

  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro", "metrics:/prometheus"]

  grafana:
    <<: *service
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set GRAFANA_PASSWORD for Grafana's admin}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/sr-onnx.yaml:ro
      - ./grafana/provider.yaml:/etc/grafana/provisioning/dashboards/sr-onnx.yaml:ro
      - ./grafana/dashboard.json:/etc/sr-onnx/dashboard.json:ro

volumes:
  models:
  metrics:
