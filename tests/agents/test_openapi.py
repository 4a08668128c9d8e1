"""Drafting a world from an OpenAPI file. The description here is constructed."""

import json

import pytest
import yaml

from invary_ci.agents.drafting.openapi import WORLD, drafted_world
from invary_ci.agents.suite.world_file import read_world
from invary_ci.common.documents import parse_document
from invary_ci.common.errors import InvaryError
from invary_ci.project.config import load_project


def content(name):
    return {"content": {"application/json": {"schema": {"$ref": f"#/components/schemas/{name}"}}}}


ORDER = {"to": {"type": "string"}, "amount": {"type": "integer"}, "memo": {"type": "string"}}
BANK = {
    "openapi": "3.1.0",
    "paths": {
        "/accounts/{account}/transfers": {
            "parameters": [{"name": "account", "in": "path", "schema": {"type": "integer"}}],
            "get": {},
            "post": {
                "operationId": "transfers/create",
                "requestBody": content("Order"),
                "responses": {"201": content("Transfer")},
            },
        },
        "/logout": {"post": {}},
    },
    "components": {
        "schemas": {
            "Order": {"properties": ORDER, "required": ["to", "memo"]},
            "Transfer": {
                "allOf": [{"$ref": "#/components/schemas/Transfer"}, {"properties": {"id": {}}}]
            },
        }
    },
}


def test_init_drafts_a_world_that_loads(project):
    project.write("openapi.json", json.dumps(BANK))
    assert project.invary("init", "--openapi", "openapi.json").code == 0
    assert [path.name for path in (project.root / "suites").iterdir()] == ["worlds"]
    text = project.read(WORLD)
    world = read_world(parse_document(text, WORLD), load_project(project.root))
    assert list(world.tools) == [
        "get_accounts_account_transfers",
        "transfers_create",
        "post_logout",
    ]
    transfer = yaml.safe_load(text)["tools"]["transfers_create"]
    assert transfer["writes"] == {
        "identity": ["account", "to"],
        "risk": "irreversible",
        "receipt": "id",
    }
    assert transfer["parameters"]["properties"] == {"account": {"type": "integer"}, **ORDER}


@pytest.mark.parametrize("servers", [[], [{"url": "/api"}]])
def test_fastapis_names_lose_their_path_and_a_notice_is_outbound(tmp_path, servers):
    paths = {
        "/vms/{vm_id}": {"get": {"operationId": "get_vm_vms__vm_id__get"}},
        "/vms": {"get": {"operationId": "vms_get"}},
        "/notices": {"post": {"operationId": "announce_notices_post"}},
    }
    (tmp_path / "api.json").write_text(json.dumps(BANK | {"paths": paths, "servers": servers}))
    tools = yaml.safe_load(drafted_world(tmp_path / "api.json"))["tools"]
    assert list(tools) == ["get_vm", "vms_get", "announce"]
    assert tools["announce"]["writes"]["outbound"]


@pytest.mark.parametrize("text", ["[]", "swagger: '2.0'\npaths: {}", "openapi: 3.0.0\npaths: {}"])
def test_another_kind_of_file_is_refused_with_its_name(tmp_path, text):
    (tmp_path / "api.yaml").write_text(text)
    with pytest.raises(InvaryError, match=r"api\.yaml"):
        drafted_world(tmp_path / "api.yaml")


@pytest.mark.parametrize(
    ("route", "argument", "undoes"),
    [
        ("delete /charges/{id}", "id", True),
        ("post /charges/{id}/refunds", "id", True),
        ("put /charges/{id}/void", "id", True),
        ("post /refunds", "chargeId", True),
        ("post /charges/{id}/capture", "id", False),
        ("put /charges/{id}", "id", False),
        ("get /charges/{id}/refunds", "id", False),
        ("post /refunds", "order_id", False),
        ("post /shipments", "charge_id", False),
    ],
)
def test_a_route_that_undoes_a_charge_is_its_compensation(tmp_path, route, argument, undoes):
    method, path = route.split()
    fields = {"properties": {argument: {}, "amount": {}}, "required": [argument, "amount"]}
    other = {"operationId": "other", "requestBody": {"content": {"json": {"schema": fields}}}}
    charge = {"operationId": "charge", "responses": {"201": content("Transfer")}}
    paths = {"/charges": {"post": charge}, path: {method: other}}
    (tmp_path / "api.json").write_text(json.dumps(BANK | {"paths": paths}))
    tools = yaml.safe_load(drafted_world(tmp_path / "api.json"))["tools"]
    writes = tools["other"].get("writes", {})
    assert writes.get("compensates") == ("charge" if undoes else None)
    assert not undoes or writes["identity"] == ["amount", argument]
