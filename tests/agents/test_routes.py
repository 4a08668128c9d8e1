"""The name that a request gets where no world lists the routes."""

import pytest

from invary_ci.agents.suite.learnt_tools import learnt_tool, operation_in, route_of


@pytest.mark.parametrize(
    ("target", "path"),
    [
        ("/sis/student", None),
        ("/cms/page/7", "/cms/page/{page}"),
        ("/analytics/report", None),
        ("/students/profile?student_id=7", "/students/profile"),
        ("/students/ann?fields=name", "/students/{student}"),
        ("/user/张三", "/user/{user}"),
        ("/订单/17", "/订单/{id}"),
        ("/acme.orders.v1.Orders/GetOrderV2", None),
        ("/vehicle/V12", "/vehicle/{vehicle}"),
        ("/rest/api/2/issue/KEY-1", "/rest/api/2/issue/{issue}"),
        ("/admin/api/2024-01/orders/450.json", "/admin/api/2024-01/orders/{order}.json"),
        ("/calendar/2027-01-02/slots", "/calendar/{calendar}/slots"),
        ("/odata/orders(17)/items('a')", "/odata/orders({order})/items('{item}')"),
    ],
)
def test_only_the_ids_of_a_path_are_parameters(target, path):
    route = route_of("GET", target, ())
    assert route.path == (path or target)
    assert route.match("GET", target.partition("?")[0]) is not None


def test_a_format_does_not_hide_what_a_route_does():
    def tool(path, **sent):
        route = route_of("POST", path, ())
        return learnt_tool(route, *operation_in(route.path, sent)[:2])

    assert not tool("/search.json").writes
    assert tool("/Accounts/AC12/Messages.json").writes.outbound
    assert not tool("/api.php", action="query").writes
    assert tool("/", Action="CreateQueue").name == "POST / CreateQueue"
