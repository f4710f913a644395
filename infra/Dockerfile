# Build both images from the top of the repository:
#   docker build -f infra/Dockerfile -t corpusmill .
#   docker build -f infra/Dockerfile -t corpusmill-serving --target serving .
ARG PYTHON=python:3.11-slim-bookworm

FROM ${PYTHON} AS build-serving
# More packages, such as those that a model's transforms import.
ARG PACKAGES=""
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/root/.cache/pip \
    python -m venv /opt/corpusmill \
    && /opt/corpusmill/bin/pip install "pip>=25.1" \
    && /opt/corpusmill/bin/pip install -c constraints.txt --group serving ${PACKAGES} \
    && /opt/corpusmill/bin/pip install --no-deps .

# For `corpusmill serve` with an ONNX or CTranslate2 export. It has no torch and no Prefect.
FROM ${PYTHON} AS serving
RUN useradd --create-home --uid 10001 mill
COPY --from=build-serving /opt/corpusmill /opt/corpusmill
ENV PATH=/opt/corpusmill/bin:${PATH} \
    PYTHONUNBUFFERED=1
USER 10001
WORKDIR /home/mill
EXPOSE 8000
CMD ["corpusmill", "serve", "--help"]

FROM ${PYTHON} AS build
ARG EXTRAS=ctranslate2,onnx,postgres,s3
WORKDIR /source
COPY . .
# On Linux, torch's wheel brings the CUDA libraries, so the host needs only the driver.
RUN --mount=type=cache,target=/root/.cache/pip \
    python -m venv /opt/corpusmill \
    && /opt/corpusmill/bin/pip install -c constraints.txt ".[${EXTRAS}]"

# The last stage is the default. It runs the workers, Prefect and MLflow, so their versions agree.
FROM ${PYTHON}
# Triton compiles its GPU kernels' launchers when they are first used.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 10001 mill
COPY --from=build /opt/corpusmill /opt/corpusmill
# The stock prefect and mlflow commands do not import corpusmill, which turns telemetry off.
ENV PATH=/opt/corpusmill/bin:${PATH} \
    PYTHONUNBUFFERED=1 \
    DO_NOT_TRACK=true \
    HF_HUB_DISABLE_TELEMETRY=1 \
    MLFLOW_DISABLE_TELEMETRY=true \
    MLFLOW_MODEL_CATALOG_URI="" \
    PREFECT_SERVER_ANALYTICS_ENABLED=false
# A number, so that Kubernetes can tell that it is not root.
USER 10001
WORKDIR /home/mill
CMD ["corpusmill", "--help"]
