# From the checkout's root: docker build -f compose/Dockerfile -t deadhead:0.3.0 .
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY deadhead deadhead
COPY producers producers
COPY workers workers
RUN python3 -m venv /opt/deadhead \
    && /opt/deadhead/bin/pip install --no-cache-dir --constraint constraints.txt '.[apprise,postgres,snow]'

FROM ${BASE}
RUN useradd --uid 10001 --no-create-home --home-dir /tmp deadhead
COPY --from=build /opt/deadhead /opt/deadhead
ENV PATH=/opt/deadhead/bin:$PATH PYTHONUNBUFFERED=1
# The CEL library needs the base's libstdc++. Without this, a base that lacks it would fail only at the first rule.
RUN python -c 'from cel_expr_python import cel'
USER 10001
WORKDIR /tmp
CMD ["deadhead", "--help"]
