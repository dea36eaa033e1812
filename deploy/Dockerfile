# The image for deploy/kuberay.yaml. It has never been built. At the root of the repository:
#
#   docker build --file deploy/Dockerfile --tag registry.example/shardjoin:0.1.0 .
FROM python:3.12-slim-bookworm

# KubeRay's health probes run wget.
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/*

WORKDIR /source
COPY pyproject.toml setup.py README.md ./
COPY api api
COPY cli cli
COPY cluster cluster
COPY connectors connectors
COPY plan plan
COPY shards shards
# Not in a virtual environment, since KubeRay starts Ray in a login shell, which resets the PATH.
RUN pip install --no-cache-dir '.[clickhouse,jdbc]'

RUN useradd --create-home --uid 1000 shardjoin
USER 1000
WORKDIR /home/shardjoin
# Without this file, Ray's API server asks the clouds' metadata addresses who hosts it.
RUN echo '{}' > ray_bootstrap_config.yaml
