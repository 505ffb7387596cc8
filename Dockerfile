FROM python:3.15.1-slim AS base

FROM base AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/onceward \
    && /opt/onceward/bin/pip install --no-cache-dir --constraint constraints.txt ".[ses,tracing]"

FROM base
RUN useradd --uid 10001 --user-group --no-create-home --shell /usr/sbin/nologin onceward \
    && install -d -o onceward -g onceward -m 700 /var/lib/onceward /files
COPY --from=build /opt/onceward /opt/onceward
ENV PATH=/opt/onceward/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    ONCEWARD_CONFIG=/etc/onceward/onceward.toml
# Where commands such as `export` read and write files.
WORKDIR /files
USER 10001:10001
ENTRYPOINT ["onceward"]
CMD ["worker"]
