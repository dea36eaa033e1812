# A cluster on EC2, through Ray's launcher. Fill in the image below. Then, at the root of the repository:
#
#   aws cloudformation deploy --template-file deploy/aws-roles.yaml --stack-name shardjoin \
#     --capabilities CAPABILITY_NAMED_IAM --parameter-overrides Bucket=MY-BUCKET
#   python -m pip wheel --no-deps --wheel-dir dist .
#   pip install boto3
#   shardjoin cluster up deploy/aws.yaml
#
# Keep state folders, input and output on s3:// or Kafka, since these machines share no disk.
# This file has never been launched on AWS. Its commands have run on other hosts, and its calls to EC2 against a mock.
cluster_name: shardjoin
max_workers: 2

provider:
  type: aws
  region: us-east-1
  availability_zone: us-east-1a  # rows cross between nodes, and traffic between zones is billed
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

# Jobs reserve no CPUs, so the autoscaler sees no demand: min_workers is the cluster's size.
head_node_type: head
available_node_types:
  head:
    resources: {}
    node_config:
      InstanceType: m7i.xlarge
      ImageId: &image ami-REPLACE  # Ubuntu 24.04 in the region
      BlockDeviceMappings: &disks
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true}
      MetadataOptions: {HttpTokens: required}
      # Ray's default role lacks iam:PassRole, without which the head cannot start a worker that has a role.
      IamInstanceProfile: {Name: shardjoin-head}
  worker:
    min_workers: 2
    max_workers: 2
    resources: {}
    node_config:
      InstanceType: m7i.2xlarge
      ImageId: *image
      BlockDeviceMappings: *disks
      MetadataOptions: {HttpTokens: required}
      IamInstanceProfile: {Name: shardjoin-worker}

file_mounts:
  ~/shardjoin-dist: dist

# `shardjoin cluster down` looks for the command in ~/shardjoin-env. The launcher itself needs `ray` on the PATH.
setup_commands:
  - cloud-init status --wait; sudo apt-get update && sudo apt-get -o DPkg::Lock::Timeout=300 install -y python3-venv
  - test ! -x ~/shardjoin-env/bin/shardjoin || ~/shardjoin-env/bin/shardjoin cluster stop
  - test -x ~/shardjoin-env/bin/pip || python3 -m venv ~/shardjoin-env
  # Without --force-reinstall, pip would keep an older build of the same version.
  - >-
    wheel=$(ls -t ~/shardjoin-dist/shardjoin-*.whl | head -n 1) &&
    ~/shardjoin-env/bin/pip install --quiet --force-reinstall --no-deps "$wheel" &&
    ~/shardjoin-env/bin/pip install --quiet boto3 "$wheel"
  - grep -q shardjoin-env ~/.bashrc || echo 'export PATH=$HOME/shardjoin-env/bin:$PATH' >> ~/.bashrc
head_setup_commands: []

# The launcher copies the token to ~/.ray/auth_token. `cluster stop` ends only what `cluster start` began.
head_start_ray_commands:
  - shardjoin cluster stop
  - >-
    RAY_AUTH_TOKEN_PATH=~/.ray/auth_token shardjoin cluster start
    --listen "$(hostname -I | cut -d ' ' -f 1)" --port 6379 --autoscaling-config ~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - shardjoin cluster stop
  - RAY_AUTH_TOKEN_PATH=~/.ray/auth_token shardjoin cluster start --address $RAY_HEAD_IP:6379
