"""`invary fuzz` against constructed providers with planted defects."""

import json

import yaml
from fuzz import planted


def properties_in(schema):
    text = json.dumps(schema)
    found = []
    json.loads(text, object_hook=lambda part: found.extend(part.get("properties") or ()) or part)
    return len(found)


def test_each_planted_defect_is_found_once_and_shrunk_and_its_case_replays(project, endpoint):
    servers = {defect.__name__: endpoint(planted.provider(defect)) for defect in planted.TEN}
    servers["correct"] = endpoint(planted.provider())
    project.providers(**servers)
    ran = project.reported("fuzz")
    results = {result["provider"]: result for result in ran.report["providers"]}
    replayed = project.run()
    assert (ran.code, replayed.code) == (1, 1)
    for defect, (features, check) in planted.TEN.items():
        name = defect.__name__
        (cause,) = results[name]["causes"]
        assert (cause["features"], cause["check"], cause["smallest"]) == (features, check, True)
        assert results[name]["calls"] == len(servers[name].seen) <= 300
        (case,) = yaml.safe_load(project.read(cause["saved"]["file"]))["cases"].values()
        assert properties_in(case["tools"][0]["parameters"]) <= 2
        unclean = {"clean_text"} if defect is planted.streamed_chinese_is_garbled else set()
        assert replayed.causes(provider=name) == {check} | unclean
        evidence = [finding["evidence"] for finding in replayed.result(provider=name)["findings"]]
        assert cause["evidence"] in evidence

    correct = results["correct"]
    assert correct["causes"] == correct["unsteady"] == correct["problems"] == []
    assert {feature["state"] for feature in correct["features"].values()} == {"ok"}
    assert not list(project.root.glob("*/fuzz-correct*"))
