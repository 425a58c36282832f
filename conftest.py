def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="the torch device to test on, such as cuda")
