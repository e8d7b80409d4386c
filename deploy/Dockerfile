# Three images, built from the repository's root:
#   slim   the aggregator, the reputation service and the operator's commands; no torch
#   full   those, the detector, the worker and the lab, with torch for the CPU
#   ray    the full one, with the clients for a bucket and for Ray, and Ray itself
# With --build-arg PIP_NO_INDEX=1, every package comes from deploy/wheels.
ARG PYTHON_IMAGE=python:3.11-slim-bookworm

FROM ${PYTHON_IMAGE} AS python
RUN python3 -m venv /opt/fedwarden \
    && useradd --uid 10001 --user-group --no-create-home --home-dir /tmp fedwarden \
    && install -d -o fedwarden -g fedwarden /var/lib/fedwarden
ENV PATH=/opt/fedwarden/bin:$PATH PYTHONUNBUFFERED=1
WORKDIR /var/lib/fedwarden
ENTRYPOINT ["fedwarden"]

FROM python AS wheel
ARG PIP_NO_INDEX=0
COPY pyproject.toml LICENSE README.md constraints.txt /source/
COPY clients /source/clients
COPY services /source/services
COPY src /source/src
COPY tools /source/tools
# The pins of torch are left out: its index decides which builds there are.
RUN --mount=source=deploy/wheels,target=/wheels \
    pip wheel --no-cache-dir --find-links /wheels --no-deps --wheel-dir /dist /source \
    && grep -v '^torch' /source/constraints.txt > /dist/constraints.txt

# A stage of its own, so that a change to fedwarden reuses the largest layer.
# Torch's C++ headers and test programs are 190 MB that nothing here can use.
FROM python AS torch
ARG PIP_NO_INDEX=0
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
RUN --mount=source=deploy/wheels,target=/wheels \
    pip install --no-cache-dir --find-links /wheels --index-url "$TORCH_INDEX" torch torchvision \
    && cd /opt/fedwarden/lib/python3*/site-packages/torch \
    && rm -rf include test bin/test_* bin/*Test

FROM python AS slim
ARG PIP_NO_INDEX=0
RUN --mount=source=deploy/wheels,target=/wheels --mount=from=wheel,source=/dist,target=/dist \
    pip install --no-cache-dir --find-links /wheels --constraint /dist/constraints.txt \
    "$(echo /dist/*.whl)[aggregator,reputation]"
COPY deploy/probe.py /opt/fedwarden/
USER 10001:10001

FROM torch AS full
ARG PIP_NO_INDEX=0
RUN --mount=source=deploy/wheels,target=/wheels --mount=from=wheel,source=/dist,target=/dist \
    pip install --no-cache-dir --find-links /wheels --constraint /dist/constraints.txt \
    "$(echo /dist/*.whl)[all]"
RUN fedwarden demo files /opt/fedwarden/demo && chmod -R a+rX /opt/fedwarden/demo
COPY deploy/probe.py /opt/fedwarden/
USER 10001:10001

FROM full AS ray
ARG PIP_NO_INDEX=0
USER root
RUN --mount=source=deploy/wheels,target=/wheels --mount=from=wheel,source=/dist,target=/dist \
    pip install --no-cache-dir --find-links /wheels --constraint /dist/constraints.txt \
    "$(echo /dist/*.whl)[ray]"
USER 10001:10001
