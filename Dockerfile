# For linux/amd64 and linux/arm64. Every command runs on the builder's own CPU, so building for
# the other one needs no emulator.

# A Debian with Python 3.11 or later. BUILD_BASE is the same image for the builder's CPU, and
# needs naming only where BASE has a single architecture.
ARG BASE=docker.io/library/python:3.11-slim-bookworm
ARG BUILD_BASE=${BASE}

FROM --platform=$BUILDPLATFORM ${BUILD_BASE} AS tools
ARG TARGETARCH
ENV PATH=/tools/bin:$PATH \
    PIP_DISABLE_PIP_VERSION_CHECK=1 \
    PIP_NO_CACHE_DIR=1 \
    PIP_CERT=/etc/ssl/certs/ca-certificates.crt \
    SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt
WORKDIR /src

RUN native=$(dpkg --print-architecture) \
 && case ${TARGETARCH:-$native} in \
      amd64) echo x86_64 ;; \
      arm64) echo aarch64 ;; \
      *) echo "Convlet runs on amd64 and arm64, not $TARGETARCH. Use a 64-bit system." >&2; exit 1 ;; \
    esac > /machine \
 && if [ "${TARGETARCH:-$native}" = "$native" ]; then set -- gcc libc6-dev; \
    else set -- "gcc-$(tr _ - < /machine)-linux-gnu" "libc6-dev-$TARGETARCH-cross"; fi \
 && apt-get update -qq \
 && apt-get install -qq -y --no-install-recommends "$@" > /dev/null \
 && rm -rf /var/lib/apt/lists/* \
 && python3 -m venv /tools

COPY constraints.txt .
ENV PIP_CONSTRAINT=/src/constraints.txt
RUN pip install --quiet auditwheel build huggingface-hub patchelf wheel

FROM tools AS compile
COPY . .
RUN bash deploy/wheels/build "$(cat /machine)"

# `--target wheel --output dist` gives the wheel alone. `--build-context wheel=dist` takes the
# wheels of `make wheels` in place of this stage, and then nothing is compiled.
FROM scratch AS wheel
COPY --from=compile /src/dist/*.whl /

FROM tools AS build

# The default model. Its plan depends on the CPU, so that is compiled at the first start.
RUN export HF_HUB_CACHE=/data/hub HF_HUB_DISABLE_TELEMETRY=1 HF_HUB_DISABLE_XET=1 \
 && hf download --quiet timm/resnet18.a1_in1k config.json model.safetensors \
      --revision 491b427b45c94c7fb0e78b5474cc919aff584bbf \
 && chmod -R a+rX /data \
 && mkdir /empty

COPY --from=wheel /*.whl /wheel/
COPY deploy/images/install deploy/images/healthcheck.py ./

# HEIC=no leaves out pillow-heif, whose wheel holds code under the GPL.
ARG HEIC=yes
# As in EXTRAS=grpc,tracing
ARG EXTRAS=
RUN machine=$(cat /machine) \
 && bash install /wheel/*"$machine.whl" "$machine" /opt/convlet "$HEIC" /bytecode "$EXTRAS"

# Without the flag, buildah 1.28 keeps the platform of the stage before.
FROM --platform=$TARGETPLATFORM ${BASE}
LABEL org.opencontainers.image.title=Convlet
COPY --from=build /bytecode /
COPY --from=build /opt/convlet /opt/convlet
COPY --from=build --chown=65532:65532 /data /var/lib/convlet
COPY --from=build --chown=65532:65532 /empty /var/cache/convlet
ENV PATH=/opt/convlet/bin:$PATH \
    CONVLET_HOST=0.0.0.0 \
    CONVLET_CACHE_DIR=/var/cache/convlet \
    HF_HOME=/var/lib/convlet \
    HF_HUB_DISABLE_XET=1
USER 65532:65532
EXPOSE 8000
HEALTHCHECK --interval=15s --timeout=10s --start-period=2m CMD ["python", "-IS", "/opt/convlet/healthcheck.py"]
ENTRYPOINT ["convlet"]
CMD ["serve"]
