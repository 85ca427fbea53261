groups:
  - name: sr-onnx
    rules:
      - alert: SrOnnxDown
        expr: up{job=~"sr-onnx.*"} == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} does not answer scrapes."}

      - alert: SrOnnxModelNotReady
        expr: vllm_srun_ready == 0 or vsr_model_runtime_ready == 0
        for: 10m
        labels: {severity: critical}
        annotations: {summary: "A model on {{ $labels.instance }} is not ready. Its console says why."}

      - alert: SrOnnxWorkerRefuses
        expr: >-
          sum by (instance) (rate(vllm_srun_requests_total{status=~"429|5.."}[5m]))
          / sum by (instance) (rate(vllm_srun_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} fails or sheds {{ $value | humanizePercentage }} of its requests."}

      - alert: SrOnnxQueueIsLong
        expr: histogram_quantile(0.95, sum by (instance, le) (rate(vllm_srun_queue_duration_seconds_bucket[5m]))) > 2.5
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Calls wait for {{ $labels.instance }}. Add threads or replicas."}

      - alert: SrOnnxWorkerRestarts
        expr: increase(vsr_model_runtime_restarts_total[15m]) > 2
        labels: {severity: warning}
        annotations: {summary: "A worker of {{ $labels.deployment }} keeps ending. Check its memory and the log."}

      - alert: SrOnnxSignalsUnanswered
        expr: sum by (deployment) (rate(vsr_model_runtime_unknown_answers_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.deployment }} leaves signals unknown, so its guards may not be guarding."}
