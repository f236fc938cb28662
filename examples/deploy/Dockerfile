# From the repository's root:
#   docker build -f examples/deploy/Dockerfile -t treesmith .
#   export TREESMITH_TOKEN=$(openssl rand -hex 32)
#   docker run -e TREESMITH_TOKEN -p 127.0.0.1:8001:8001 -p 127.0.0.1:8000:8000 treesmith
# It serves the example model. For your own, add: -v "$PWD/models:/models:ro"
FROM python:3.14-slim

# The compiler is for model files. An image that serves only built libraries can do without it.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md LICENSE /treesmith/
COPY codegen /treesmith/codegen
COPY src /treesmith/src
RUN pip install --no-cache-dir "/treesmith[lean,otel]"
COPY examples/diabetes/model.txt /models/diabetes.txt

USER 10001
# A published port cannot reach a container's loopback. On this address the server refuses to start
# without a token or --tls-client-ca, unless TREESMITH_ALLOW_UNAUTHENTICATED=1 is set.
ENV TREESMITH_HOST=0.0.0.0 \
    TREESMITH_HTTP_PORT=8000 \
    TREESMITH_LOG_FORMAT=json \
    TREESMITH_CACHE=/tmp/treesmith
EXPOSE 8000 8001
ENTRYPOINT ["treesmith", "serve"]
CMD ["/models"]
