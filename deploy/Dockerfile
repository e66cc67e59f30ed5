# From the repository's root: docker build -f deploy/Dockerfile -t kalends .

# Unlike the slim image, this one has the C compiler that the kernels need.
FROM python:3.11 AS build
WORKDIR /src
COPY pyproject.toml hatch_build.py constraints.txt README.md ./
COPY proto proto
COPY client client
COPY common common
COPY confignode confignode
COPY datanode datanode
COPY frontend frontend
COPY cli cli
RUN python -m venv /opt/kalends && /opt/kalends/bin/pip install --quiet -c constraints.txt .

FROM python:3.11-slim
COPY --from=build /opt/kalends /opt/kalends
RUN useradd --uid 10001 --no-create-home kalends && install -d -o kalends -m 700 /var/lib/kalends
USER 10001

# A node refuses these addresses until it has users, or --insecure.
ENV PATH=/opt/kalends/bin:$PATH \
    KALENDS_DATA_DIR=/var/lib/kalends \
    KALENDS_HTTP=0.0.0.0:8086 \
    KALENDS_GRPC=0.0.0.0:8087 \
    KALENDS_PG=0.0.0.0:5433
VOLUME /var/lib/kalends
EXPOSE 8086 8087 5433
HEALTHCHECK --interval=15s --timeout=10s --start-period=60s CMD ["kalends", "health"]
ENTRYPOINT ["kalends"]
CMD ["serve"]
