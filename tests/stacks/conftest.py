def pytest_collection_modifyitems(items):
    """Put the tests of one live server together, and leave all others in their order."""

    def server(item):
        return item.callspec.params["server"] if item.path.name == "test_live.py" else ""

    items.sort(key=server)
