# An autoscaling cluster on AWS. CHECKED ONLY OFFLINE, against Ray's source: it has never been launched.
# Make the roles with aws-roles.yaml. Fill in the image and a security group that admits its own members,
# and SSH from your address only (without one, Ray opens SSH to the world). The image needs rsync. Then:
#   ray up deploy/aws.yaml
cluster_name: sidelong
auth_mode: token
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: admin

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # It runs the driver and MLflow, and no trials.
    node_config:
      InstanceType: m7a.xlarge
      ImageId: ami-00000000000000000  # Debian 12, which has Python 3.11
      SecurityGroupIds: [sg-00000000000000000]
      BlockDeviceMappings: [{DeviceName: /dev/xvda, Ebs: {VolumeSize: 100}}]
      IamInstanceProfile: {Name: sidelong-head}  # Ray's default has all of EC2 and S3, and no PassRole.
  worker:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 16}
    node_config:
      InstanceType: c7a.4xlarge
      ImageId: ami-00000000000000000
      SecurityGroupIds: [sg-00000000000000000]
      BlockDeviceMappings: [{DeviceName: /dev/xvda, Ebs: {VolumeSize: 50}}]
      IamInstanceProfile: {Name: sidelong-worker}
      InstanceMarketOptions: {MarketType: spot}

head_setup_commands:
  - ~/sidelong-env/bin/python -m pip install --quiet boto3
file_mounts:  # Only what installs Sidelong. Run `ray up` from the checkout's root.
  ~/sidelong/platform: platform
  ~/sidelong/experiments: experiments
  ~/sidelong/deploy/node.sh: deploy/node.sh
  ~/sidelong/pyproject.toml: pyproject.toml
  ~/sidelong/constraints.txt: constraints.txt
  ~/sidelong/README.md: README.md
rsync_exclude: [".env*", runs, mlruns, "mlflow.db*", __pycache__]

setup_commands:
  - sudo apt-get update -qq && sudo apt-get install -y -qq g++ python3-dev python3-venv
  - bash ~/sidelong/deploy/node.sh install
head_start_ray_commands:
  - bash ~/sidelong/deploy/node.sh head
worker_start_ray_commands:
  - bash ~/sidelong/deploy/node.sh worker $RAY_HEAD_IP
