FROM python:3.11-slim AS build
WORKDIR /src
COPY . .
RUN python -m venv /opt/glbc
# pip compiles the bytecode, which a read-only file system could not cache later.
RUN /opt/glbc/bin/pip install --no-cache-dir -c constraints.txt '.[zipkin]'

FROM python:3.11-slim
COPY --from=build /opt/glbc /opt/glbc
ENV PATH=/opt/glbc/bin:$PATH
USER 65532:65532
ENTRYPOINT ["glbc"]
CMD ["run"]
