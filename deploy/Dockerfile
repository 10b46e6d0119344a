# From the root of the checkout: docker build --file deploy/Dockerfile --tag riskscale .
ARG PYTHON_IMAGE=python:3.11-slim

FROM ${PYTHON_IMAGE} AS build
RUN python -m pip install --quiet uv
COPY pyproject.toml README.md /build/
COPY riskscale /build/riskscale
RUN uv build --wheel --python python --out-dir /build/dist /build
RUN python -m venv --without-pip /opt/riskscale
# To read Delta tables, add --build-arg EXTRAS=delta.
ARG EXTRAS=
RUN uv pip install --python /opt/riskscale "$(echo /build/dist/*.whl)${EXTRAS:+[$EXTRAS]}"
# No job needs the libraries' tests and sources, the compiled copies of fontTools' modules, or Arrow's network clients:
# riskscale reaches buckets with obstore.
RUN cd /opt/riskscale/lib/python*/site-packages \
    && find . -type d -name tests -prune -exec rm -r {} + \
    && find . -type f \( -name '*.c' -o -name '*.cpp' -o -name '*.pyx' \) -delete \
    && find fontTools -name '*.so' -delete \
    && rm -rf pyarrow/include pyarrow/*flight* pyarrow/*_azure*.so* pyarrow/*_gcs*.so* pyarrow/*_s3*.so*
# Bytecode cannot be cached later, on a read-only file system. Layers may round the times of files, so it ignores them.
RUN python -m compileall -q -j 0 --invalidation-mode unchecked-hash /opt/riskscale/lib
# In a folder of their own, or they would import the source beside them, and not what was installed.
COPY deploy/check_imports.py deploy/compile_kernels.py /build/steps/
RUN /opt/riskscale/bin/python /build/steps/check_imports.py
RUN /opt/riskscale/bin/python /build/steps/compile_kernels.py /opt/riskscale/kernels
COPY jobs/submit.sh /opt/riskscale/bin/riskscale-submit
COPY deploy/push_metrics.py /opt/riskscale/bin/push_metrics.py

FROM ${PYTHON_IMAGE}
COPY --from=build /opt/riskscale /opt/riskscale
# Only /tmp need be writable.
ENV PATH=/opt/riskscale/bin:$PATH \
    HOME=/tmp \
    TMPDIR=/tmp \
    NUMBA_CACHE_DIR=/tmp/numba \
    RISKSCALE_KERNELS=/opt/riskscale/kernels \
    MPLCONFIGDIR=/tmp/matplotlib \
    MALLOC_TRIM_THRESHOLD_=67108864 \
    MALLOC_MMAP_THRESHOLD_=33554432 \
    PYTHONUNBUFFERED=1
# A number, because Kubernetes cannot tell from a name that the user is not root.
USER 10001:10001
WORKDIR /tmp
ENTRYPOINT ["riskscale"]
CMD ["--help"]
