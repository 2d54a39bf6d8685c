import pytest
import yaml
from ray.autoscaler._private.util import prepare_config, validate_config

from support import ROOT


@pytest.mark.parametrize("name", ["cluster.yaml", "deploy/aws.yaml"])
def test_the_launcher_files_fit_rays_schema_and_keep_the_token_on(name):
    config = yaml.safe_load((ROOT / name).read_text())
    validate_config(prepare_config(config))
    assert config["auth_mode"] == "token"
