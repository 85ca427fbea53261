# docker build -f deploy/Dockerfile -t sr-onnx .
# ROCm also needs a BASE that has AMD's libraries, and Python 3.11 or later.
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
# cpu, openvino, cuda or rocm
ARG PROVIDER=cpu
ENV PATH=/opt/sr-onnx/bin:$PATH PIP_NO_CACHE_DIR=1
WORKDIR /source
COPY . .
RUN python3 -m venv /opt/sr-onnx \
    && if [ "$PROVIDER" = cuda ]; then project=./deploy/cuda; else project=.; fi \
    && pip install "${project}[redis,video]" \
    && wheel=$(python -c "from sr_providers.devices import providers; print(providers()['$PROVIDER'].wheel)") \
    && if ! pip show --quiet "$wheel"; then pip uninstall --yes onnxruntime && pip install "$wheel"; fi

FROM ${BASE}
COPY --from=build /opt/sr-onnx /opt/sr-onnx
RUN useradd --uid 10001 --create-home --home-dir /data sr-onnx
ENV PATH=/opt/sr-onnx/bin:$PATH SR_PACKS=/data/packs HF_HOME=/data/downloads
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8100
ENTRYPOINT ["sr-serve"]
CMD ["--host", "0.0.0.0"]
