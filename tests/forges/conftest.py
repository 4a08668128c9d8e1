import os
import shutil
from pathlib import Path

import pytest
from forges.description import Description
from forges.git import Git
from forges.hub import Hub
from forges.runner import BAD, CASES, Model, Team
from support.endpoint import Endpoint
from support.project import Project


@pytest.fixture(scope="session")
def description():
    """Without the shared data, the loopback GitHub still enforces its own rules."""
    data = os.environ.get("INVARY_TEST_DATA")
    return Description(Path(data, "github-rest-subset.json")) if data else None


@pytest.fixture(scope="session")
def stages(tmp_path_factory):
    """Copies of one project: passing, then with tokyo regressed, then with that accepted."""
    folder, model = tmp_path_factory.mktemp("stages"), Model()
    project, provider = Project(folder / "project"), Endpoint(model)

    def after(name, *commands):
        for command in commands:
            assert project.invary(*command).code < 2
        return shutil.copytree(project.root, folder / name)

    project.providers(local=provider)
    project.contract(CASES)
    made = {"passing": after("passing", ["run", "--mode=record"], ["accept"])}
    model.arguments = {"tokyo": BAD}
    made["regressed"] = after("regressed", ["run", "--mode=record"])
    made["accepted"] = after("accepted", ["accept", "--reason=the cheaper model"])
    provider.stop()
    return made


@pytest.fixture
def new_team(tmp_path, description, stages, endpoint):
    hubs = []

    def start(project_folder=".", api_prefix=""):
        origin = Git(tmp_path / "origin")
        origin.folder.mkdir()
        origin("init", "--quiet", "--bare")
        hubs.append(Hub(origin, description, api_prefix))
        model = Model()
        team = Team(tmp_path, hubs[-1], model, endpoint(model), project_folder)
        return team.adopt(stages["passing"], "main")

    yield start
    for hub in hubs:
        hub.shutdown()
        hub.server_close()


@pytest.fixture
def team(new_team):
    return new_team()


@pytest.fixture
def regressed(team, stages):
    return team.adopt(stages["regressed"])
