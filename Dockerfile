FROM python:3.11-slim AS build
COPY . /source
RUN python -m venv /opt/aoe && /opt/aoe/bin/pip install --no-cache-dir /source

FROM python:3.11-slim
COPY --from=build /opt/aoe /opt/aoe
# The cpu target compiles its kernels.
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists
RUN useradd --create-home --uid 10001 aoe && install --directory --owner aoe /data
USER aoe
ENV PATH=/opt/aoe/bin:$PATH AOE_DATA=/data TUNE_BANK_PATH=/data
VOLUME /data
EXPOSE 8000
CMD ["aoe", "serve", "--host", "0.0.0.0"]
