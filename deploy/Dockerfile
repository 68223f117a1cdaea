FROM python:3.12-slim AS build
COPY . /source
RUN python -m venv /opt/loopsteer \
    && /opt/loopsteer/bin/pip install --no-cache-dir -c /source/constraints.txt "/source[otel]"

FROM python:3.12-slim
COPY --from=build /opt/loopsteer /opt/loopsteer
ENV PATH=/opt/loopsteer/bin:$PATH
RUN useradd --uid 10001 --no-create-home loopsteer
USER 10001
ENTRYPOINT ["loopsteer"]
CMD ["serve"]
