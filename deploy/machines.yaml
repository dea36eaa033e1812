# A cluster on machines that you already have. At the root of the repository:
#
#   python -m pip wheel --no-deps --wheel-dir dist .
#   shardjoin cluster up deploy/machines.yaml
#
# Each machine needs sshd and the same Python, with venv. Give the command again to add, remove or restart a machine, or
# to upgrade. docs/operations/clusters.md explains each key.
head: 192.0.2.10
workers:
  - 192.0.2.11
  - 192.0.2.12
  # - {host: big.example, ip: 192.0.2.13, cpus: 8}

# Every machine mounts this. Relative paths in scripts start here, and so do state folders.
folder: /mnt/shared

# What is left out comes from ~/.ssh/config.
ssh:
  user: shardjoin
  # key: ~/.ssh/id_ed25519
  # options: {ProxyJump: bastion.example}

install:
  wheels: dist
  python: python3
  # extras: [clickhouse, jdbc]
  # packages: [pandas]    # for your own functions
  # offline: true         # with no package index in reach: build the wheels without --no-deps
  # reuse_packages: true  # install only what `python` lacks

# For the nodes. A reference takes its value from the machine that runs cluster up, and no file holds it.
env:
  # TMPDIR: /scratch
  # KAFKA_PASSWORD: ${env:KAFKA_PASSWORD}
