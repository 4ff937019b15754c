"""`proto/` stays compatible with the last release, and works for clients in other languages."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.doudizhu_positions import EXAMPLE_MOVES, EXAMPLE_VIEW_FIELDS
from tests.support.processes import run_command
from tools.local_cluster import fetch
from tools.manifests.files import REPOSITORY_ROOT

NODE_CLIENT = """
const grpc = require("@grpc/grpc-js");
const loader = require("@grpc/proto-loader");
const [target, request, ...files] = process.argv.slice(1);
const { v1 } = grpc.loadPackageDefinition(loader.loadSync(files, { includeDirs: ["proto"] })).kibitz;
const options = { "grpc.enable_http_proxy": 0 };
const client = new v1.AdvisorService(target, grpc.credentials.createInsecure(), options);
client.batchDecide(JSON.parse(request), (error, response) => {
  if (error) throw error;
  console.log(JSON.stringify(response));
  client.close();
});
"""


@pytest.fixture
def project_copy(tmp_path):
    shutil.copytree(REPOSITORY_ROOT / "proto", tmp_path / "proto")
    shutil.copy(REPOSITORY_ROOT / "buf.yaml", tmp_path)
    (tmp_path / "tests").symlink_to(REPOSITORY_ROOT / "tests")
    return tmp_path


def run_breaking_check(directory):
    """Run the `buf breaking` command of `make lint` in `directory`."""
    recipe = run_command("make", "--dry-run", "lint", "--assume-old=.venv/developing", cwd=REPOSITORY_ROOT)
    (arguments,) = re.findall(r"/buf (breaking .*)", recipe)
    command = [Path(sys.executable).with_name("buf"), *shlex.split(arguments)]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True)


def test_lint_accepts_the_current_protos(project_copy):
    process = run_breaking_check(project_copy)
    assert process.returncode == 0, process.stdout + process.stderr


@pytest.mark.parametrize(
    ("replacement", "expected_message"),
    [("", "was deleted"), ("int64 version = 1;", "changed type"), ("string name = 1;", "changed name")],
)
def test_lint_rejects_a_changed_field(project_copy, replacement, expected_message):
    path = project_copy / "proto/kibitz/v1/models.proto"
    path.write_text(path.read_text().replace("string version = 1;", replacement, count=1))
    process = run_breaking_check(project_copy)
    assert process.returncode != 0
    assert expected_message in process.stdout


def test_node_client_loads_the_protos_and_calls_the_server(server):
    proto_files = [
        path.relative_to(REPOSITORY_ROOT / "proto")
        for path in (REPOSITORY_ROOT / "proto/kibitz").rglob("*.proto")
    ]
    views = [EXAMPLE_VIEW_FIELDS, EXAMPLE_VIEW_FIELDS | {"hand": "invalid"}]
    request = {"requests": [{"level": "LEVEL_STRONG", "doudizhu": view} for view in views]}
    environment = os.environ | {"NODE_PATH": str(fetch.install_node_packages())}
    command = ["node", "--eval", NODE_CLIENT, server.grpc_target, json.dumps(request), *proto_files]
    valid_result, invalid_result = json.loads(run_command(*command, cwd=REPOSITORY_ROOT, env=environment))[
        "results"
    ]
    assert valid_result["answer"]["move"] in EXAMPLE_MOVES
    assert invalid_result["error"]["code"] == 3  # INVALID_ARGUMENT, in a google.rpc.Status
