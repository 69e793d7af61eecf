# Build from the repository's root, for the CPU or for CUDA:
#   docker build -f deploy/Dockerfile -t octopacs .
#   docker build -f deploy/Dockerfile -t octopacs:cuda --build-arg TORCH_INDEX=https://pypi.org/simple .
# PyPI's torch includes the CUDA libraries. A GPU host needs the driver and the NVIDIA Container Toolkit.

FROM python:3.11-slim-bookworm AS build
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
RUN python3 -m venv /opt/octopacs
COPY constraints.txt /source/
RUN /opt/octopacs/bin/pip install --no-cache-dir --no-deps --constraint /source/constraints.txt --index-url "$TORCH_INDEX" torch
COPY . /source
RUN /opt/octopacs/bin/pip install --no-cache-dir --constraint /source/constraints.txt /source

FROM python:3.11-slim-bookworm
RUN useradd --uid 10001 --user-group --no-create-home --shell /usr/sbin/nologin octopacs \
 && install --directory --owner octopacs --group octopacs --mode 700 /var/lib/octopacs /var/backups/octopacs
COPY --from=build /opt/octopacs /opt/octopacs
ENV PATH=/opt/octopacs/bin:$PATH OCTOPACS_DATA_DIR=/var/lib/octopacs MPLCONFIGDIR=/tmp/matplotlib
USER 10001:10001
VOLUME /var/lib/octopacs
EXPOSE 11112 2762 8112
ENTRYPOINT ["octopacs"]
CMD ["serve"]
