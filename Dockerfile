# Any Debian-like image with Python 3.11 or later and its venv module.
ARG BASE_IMAGE=python:3.11-slim-bookworm

FROM ${BASE_IMAGE} AS build
# The package index with torch's CPU build. An empty value installs PyPI's build, which includes CUDA.
ARG TORCH_INDEX_URL=https://download.pytorch.org/whl/cpu
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /source
RUN python3 -m venv /opt/abduce
COPY constraints.txt .
RUN /opt/abduce/bin/pip install --no-deps --constraint constraints.txt ${TORCH_INDEX_URL:+--extra-index-url "$TORCH_INDEX_URL"} torch
COPY . .
RUN /opt/abduce/bin/pip install --constraint constraints.txt .

FROM ${BASE_IMAGE}
RUN useradd --create-home --uid 10001 abduce && install --directory --owner abduce /graphs
COPY --from=build /opt/abduce /opt/abduce
ENV PATH=/opt/abduce/bin:$PATH HOME=/home/abduce NUMBA_CACHE_DIR=/home/abduce/.cache/numba
# Code compiled for the build machine's CPU would be recompiled at every start on a different CPU.
ENV NUMBA_CPU_NAME=generic
USER 10001
WORKDIR /graphs
# Builds the demo and compiles the hot loops, so that a container starts in seconds.
RUN python -c "import abduce; abduce.open_graph().ready()" && abduce explain Estonia Latvia Lithuania
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=2m \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["abduce"]
CMD ["serve", "--host", "0.0.0.0"]
