from http.client import HTTPConnection

import psutil

VIEWS = ["/metrics", "/healthz", "/readyz", "/experiments", "/experiments/gateway"]
FAUST_VIEWS = ["/", "/graph", "/graph/", "/router/", "/table/", "/assignment/", "/stats"]


def answer(worker, method, path):
    connection = HTTPConnection("127.0.0.1", worker.port, timeout=30)
    try:
        connection.request(method, path)
        return connection.getresponse().status
    finally:
        connection.close()


def test_the_only_server_is_on_loopback_read_only_and_without_fausts_views(app):
    app.configure('[log]\nlevel = "debug"\n[experiments.gateway]\narms = ["a", "b"]', partitions=1)
    worker = app.start()

    sockets = psutil.Process(worker.process.pid).net_connections()
    assert [tuple(each.laddr) for each in sockets if each.status == psutil.CONN_LISTEN] == [
        ("127.0.0.1", worker.port)
    ]
    assert {answer(worker, method, path) for method in ("GET", "HEAD") for path in VIEWS} == {200}
    writes = ["POST", "PUT", "PATCH", "DELETE"]
    assert {answer(worker, method, path) for method in writes for path in VIEWS} == {405}
    assert {answer(worker, "GET", path) for path in FAUST_VIEWS} == {404}
