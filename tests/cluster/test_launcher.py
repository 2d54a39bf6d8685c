"""The launcher's files, checked offline against Ray's own code."""

import botocore.client
import pytest
import yaml
from ray.autoscaler._private.aws.config import _configure_iam_role
from ray.autoscaler._private.aws.node_provider import AWSNodeProvider
from ray.autoscaler._private.util import prepare_config, validate_config

from support import ROOT

AWS = yaml.safe_load((ROOT / "deploy/aws.yaml").read_text())
ROLES = yaml.safe_load((ROOT / "deploy/aws-roles.yaml").read_text())


@pytest.mark.parametrize("name", ["cluster.yaml", "deploy/aws.yaml"])
def test_the_launcher_files_fit_rays_schema_keep_the_token_on_and_send_only_sidelong(name):
    config = yaml.safe_load((ROOT / name).read_text())
    validate_config(prepare_config(config))
    assert config["auth_mode"] == "token"
    assert all(
        ROOT in (ROOT / path).parents and (ROOT / path).exists() for path in config["file_mounts"].values()
    )


def role_of(node_type):
    wanted = AWS["available_node_types"][node_type]["node_config"]["IamInstanceProfile"]["Name"]
    every = (resource["Properties"] for resource in ROLES["Resources"].values())
    (profile,) = (each for each in every if each.get("InstanceProfileName") == wanted)
    return profile["Roles"][0]["Ref"]


def statements(node_type):
    for policy in ROLES["Resources"][role_of(node_type)]["Properties"]["ManagedPolicyArns"]:
        yield from ROLES["Resources"][policy["Ref"]]["Properties"]["PolicyDocument"]["Statement"]


def test_the_head_may_do_just_what_ray_does_to_start_and_end_a_worker(monkeypatch):
    calls, instance = {}, {"InstanceId": "i-1", "State": {"Name": "running"}, "Tags": []}

    def answer(client, operation, arguments):
        calls[f"{client.meta.service_model.service_name}:{operation}"] = arguments
        return {"Instances": [instance], "Reservations": [{"Instances": [instance]}]}

    monkeypatch.setattr(botocore.client.BaseClient, "_make_api_call", answer)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "test")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "test")
    _configure_iam_role(AWS)
    assert not calls  # Ray makes no role of its own.
    provider = AWSNodeProvider(AWS["provider"], AWS["cluster_name"])
    provider.create_node(AWS["available_node_types"]["worker"]["node_config"] | {"SubnetIds": ["s"]}, {}, 1)
    provider.non_terminated_nodes({})
    provider._create_tags({("ray-node-status", "up-to-date"): ["i-1"]})
    provider.terminate_nodes(["i-1"])

    allowed = {action for statement in statements("head") for action in statement["Action"]}
    assert {action for action in allowed if not action.startswith("s3:")} == {*calls, "iam:PassRole"}
    (passing,) = (statement for statement in statements("head") if "iam:PassRole" in statement["Action"])
    assert passing["Resource"] == {"Fn::GetAtt": [role_of("worker"), "Arn"]}
    cluster = {"Key": "ray-cluster-name", "Value": ROLES["Parameters"]["Cluster"]["Default"]}
    assert cluster in calls["ec2:RunInstances"]["TagSpecifications"][0]["Tags"]


@pytest.mark.parametrize("node_type", ["head", "worker"])
def test_a_node_reaches_only_the_runs_bucket(node_type):
    storage = [each for each in statements(node_type) if each["Action"][0].startswith("s3:")]
    assert [each["Resource"]["Fn::Sub"].partition(":::")[2] for each in storage] == [
        "${Bucket}",
        "${Bucket}/*",
    ]
