# docker build --target gpu (the default) or --target cpu. See docs/deployment.md.

FROM python:3.12.11-slim-bookworm AS cpu
ARG UV_TORCH_BACKEND=cpu UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1
RUN useradd --uid 10001 --create-home --home-dir /data lens
WORKDIR /opt/dflash-lens
COPY requirements.txt .
RUN python3 -m venv tools \
    && tools/bin/pip install --no-cache-dir uv==0.13.15 \
    && tools/bin/uv venv --python python3 venv \
    && tools/bin/uv pip install --python venv -r requirements.txt
COPY . source
RUN tools/bin/uv pip install --python venv --no-deps ./source
USER 10001
ENV HOME=/data DFLASH_LENS_HOME=/data/lens
VOLUME /data
EXPOSE 8501
HEALTHCHECK CMD ["python3", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8501); c.request('GET', '/_stcore/health'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["/opt/dflash-lens/venv/bin/dflash-lens"]
CMD ["serve", "--host", "0.0.0.0", "--port", "8501"]

# vLLM keeps the base image's Python packages, and is found on its PATH. Ours stay off that PATH.
FROM vllm/vllm-openai:v0.33.0 AS gpu
ARG UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1
RUN useradd --uid 10001 --create-home --home-dir /data lens
WORKDIR /opt/dflash-lens
COPY requirements.txt .
RUN uv venv --python python3 venv \
    && uv pip install --python venv --no-config -r requirements.txt fla-core==0.6.2
COPY . source
RUN uv pip install --python venv --no-config --no-deps ./source
USER 10001
ENV HOME=/data DFLASH_LENS_HOME=/data/lens
VOLUME /data
EXPOSE 8501
HEALTHCHECK CMD ["python3", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8501); c.request('GET', '/_stcore/health'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["/opt/dflash-lens/venv/bin/dflash-lens"]
CMD ["serve", "--host", "0.0.0.0", "--port", "8501"]
