"""Two replicas behind the committed nginx configuration."""

from contextlib import ExitStack

from tests.deploy.tools import DEPLOY, edited, free_port, listens, load, need, running
from tests.service.harness import Server, wait_for


def nginx(folder, port, replicas):
    addresses = {f"board{n}:8000": f"127.0.0.1:{r.port}" for n, r in enumerate(replicas, 1)}
    site = edited(DEPLOY / "nginx/convlet.conf", {"8080": f"127.0.0.1:{port}", **addresses})
    kinds = ("client_body", "fastcgi", "proxy", "scgi", "uwsgi")
    paths = "".join(f"{kind}_temp_path {kind};\n" for kind in kinds)
    (folder / "nginx.conf").write_text(
        "daemon off; pid nginx.pid; events {}\n"
        f"http {{ log_format status $status; access_log statuses status;\n{paths}{site}}}"
    )
    return running("nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr")


def test_no_request_fails_while_the_replicas_restart_in_turn(tmp_path, model, photos):
    need("nginx", "k6")

    def serves_a_while(replica):
        def answered():
            return replica.metric("convlet_requests_total", status="200")

        before = answered()
        wait_for(lambda: answered() > before + 10)

    with ExitStack() as stack:

        def start(port):
            server = Server("--model", model, "--port", port, workers=1, lame_duck=1)
            return stack.enter_context(server)

        replicas, port = [start(0), start(0)], free_port()
        stack.enter_context(nginx(tmp_path, port, replicas))
        wait_for(lambda: listens(port))
        with load(photos, f"http://127.0.0.1:{port}", tmp_path / "summary.json", RATE=40):
            for old in replicas:
                serves_a_while(old)
                old.process.terminate()
                assert old.process.wait(120) == 0
                serves_a_while(start(old.port))
            # Read before k6 is stopped, since it may then abandon a request.
            statuses = (tmp_path / "statuses").read_text().split("\n")[:-1]
    assert set(statuses) == {"200"}
