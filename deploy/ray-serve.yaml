# serve run deploy/ray-serve.yaml. As it stands, the cluster needs 8 cores.
http_options: {host: 127.0.0.1, port: 8100}

applications:
  - name: sr-onnx
    import_path: sr_service.ray_serve:application
    args:
      model: vllm-sr/d3-edge
      threads: 4
      allowed_hosts: localhost # Add the DNS names that clients call.
    deployments:
      - {name: worker, num_replicas: 2}
