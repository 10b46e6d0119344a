# From the root of the checkout: docker build --file deploy/Dockerfile --tag riskscale .
ARG PYTHON_IMAGE=python:3.11-slim

FROM ${PYTHON_IMAGE} AS build
RUN python -m pip install --quiet uv
COPY pyproject.toml README.md /build/
COPY riskscale /build/riskscale
RUN uv build --wheel --python python --out-dir /build/dist /build
RUN python -m venv --without-pip /opt/riskscale
# Bytecode cannot be cached later, on a read-only file system.
RUN uv pip install --compile-bytecode --python /opt/riskscale /build/dist/*.whl
COPY jobs/submit.sh /opt/riskscale/bin/riskscale-submit

FROM ${PYTHON_IMAGE}
COPY --from=build /opt/riskscale /opt/riskscale
# Only /tmp need be writable.
ENV PATH=/opt/riskscale/bin:$PATH \
    HOME=/tmp \
    TMPDIR=/tmp \
    NUMBA_CACHE_DIR=/tmp/numba \
    MPLCONFIGDIR=/tmp/matplotlib \
    MALLOC_TRIM_THRESHOLD_=67108864 \
    MALLOC_MMAP_THRESHOLD_=33554432 \
    PYTHONUNBUFFERED=1
# A number, because Kubernetes cannot tell from a name that the user is not root.
USER 10001:10001
WORKDIR /tmp
ENTRYPOINT ["riskscale"]
CMD ["--help"]
