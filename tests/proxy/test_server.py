from invary_ci.proxy.server import listener


def test_it_listens_on_no_port_of_a_provider_that_is_down():
    providers = range(0, 65536, 3)
    for _ in range(50):
        with listener(providers) as found:
            assert found.getsockname()[1] not in providers
