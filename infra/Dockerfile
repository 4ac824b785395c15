# From the repository's root: docker build -f infra/Dockerfile --build-arg PYTHON=3.13 -t boxnorm .
# PYTHON must be the version that the cluster's users have.
ARG PYTHON=3.13
FROM python:${PYTHON}-slim

COPY pyproject.toml README.md /src/
COPY pipeline /src/pipeline
RUN pip install --no-cache-dir "/src[server]" && rm -r /src && mkdir -m 1777 /data
COPY infra/node.sh /usr/local/bin/node.sh

# node.sh refuses this address without certificates, which are mounted and never built in.
ENV BOXNORM_HOST=0.0.0.0 BOXNORM_TLS=/secrets NUMBA_CACHE_DIR=/tmp/numba HOME=/tmp USER=boxnorm
USER 1000:1000
WORKDIR /data
ENTRYPOINT ["node.sh"]
