# From the checkout's root: docker build -f compose/Dockerfile -t deadhead:0.1.0 .
FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY deadhead deadhead
COPY producers producers
COPY workers workers
RUN python -m venv /opt/deadhead \
    && /opt/deadhead/bin/pip install --no-cache-dir --constraint constraints.txt '.[postgres,snow]'

FROM python:3.11-slim
RUN useradd --uid 10001 --no-create-home --home-dir /tmp deadhead
COPY --from=build /opt/deadhead /opt/deadhead
ENV PATH=/opt/deadhead/bin:$PATH PYTHONUNBUFFERED=1
USER 10001
WORKDIR /tmp
CMD ["deadhead", "--help"]
