# From the repository's root: docker build -f deploy/Dockerfile -t stream-agent .

# The full image has a compiler, for platforms on which some dependency has no wheel.
FROM python:3.11-bookworm AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY stream_agent stream_agent
RUN python -m venv --without-pip /opt/stream-agent \
    && python -m pip --python /opt/stream-agent/bin/python install --no-cache-dir \
        --constraint constraints.txt ".[avro,msk,protobuf]"

FROM python:3.11-slim-bookworm
COPY --from=build /opt/stream-agent /opt/stream-agent
# One BLAS thread: the matrices are tiny, and a pool would be sized by the host's cores.
ENV PATH=/opt/stream-agent/bin:$PATH \
    OPENBLAS_NUM_THREADS=1 \
    STREAM_AGENT_HTTP__BIND=0.0.0.0 \
    STREAM_AGENT_HTTP__PORT=6066 \
    STREAM_AGENT_LOG__FORMAT=json
USER 10001:10001
EXPOSE 6066
HEALTHCHECK --interval=15s --timeout=10s --start-period=30s \
    CMD ["python", "-c", "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['STREAM_AGENT_HTTP__PORT'])); c.request('GET', '/healthz'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["stream-agent"]
CMD ["run", "/etc/stream-agent/agent.toml"]
