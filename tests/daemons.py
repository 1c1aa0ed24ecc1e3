"""Real servers, on loopback, each for the length of a `with` block."""

import contextlib
import os
import socket
import subprocess

from support import need_program, need_tool, wait_until, write

S3_KEYS = {"AWS_ACCESS_KEY_ID": "ferrule-test", "AWS_SECRET_ACCESS_KEY": "hidden-s3-secret"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def daemon(command, port, log, **variables):
    def is_listening():
        assert process.poll() is None, log.read_text()
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    with write(log).open("a") as output:
        environment = {**os.environ, **variables}
        process = subprocess.Popen(command, stdout=output, stderr=output, env=environment)
    try:
        wait_until(is_listening)
        yield
    finally:
        process.terminate()
        process.wait()


@contextlib.contextmanager
def nginx(folder):
    """Gives its URL. It keeps files in `folder/files`, and refuses all that are put under /full."""
    port = free_port()
    kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
    settings = f"""
        daemon off; master_process off; pid {folder}/pid; error_log stderr; events {{}}
        {"user root;" if os.getuid() == 0 else ""}
        http {{
            access_log {folder}/access.log;
            {" ".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)}
            server {{
                listen 127.0.0.1:{port}; root {folder}/files;
                dav_methods PUT; create_full_put_path on; client_max_body_size 0;
                location /full {{ client_max_body_size 1; }}
            }}
        }}
    """
    program = need_program("nginx", "/usr/sbin/nginx")
    command = [program, "-e", "stderr", "-c", write(folder / "nginx.conf", settings)]
    with daemon(command, port, folder / "log"):
        yield f"http://127.0.0.1:{port}"


@contextlib.contextmanager
def minio(folder, **variables):
    """Gives the variables for its one bucket, `builds`."""
    port, console = free_port(), free_port()
    (folder / "data/builds").mkdir(parents=True)
    command = [need_tool("minio/bin/minio"), "server", "--certs-dir", folder / "certs"]
    command += ["--address", f"127.0.0.1:{port}", "--console-address", f"127.0.0.1:{console}"]
    switches = dict.fromkeys(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"], "off")
    keys = dict(zip(["MINIO_ROOT_USER", "MINIO_ROOT_PASSWORD"], S3_KEYS.values()))
    with daemon([*command, folder / "data"], port, folder / "log", **switches, **keys, **variables):
        wait_until(lambda: "Docs:" in (folder / "log").read_text())
        yield {**S3_KEYS, "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}"}


@contextlib.contextmanager
def distccd(folder, **variables):
    """Gives its entry for DISTCC_HOSTS, and a function that counts its compiles."""
    port, log = free_port(), folder / "log"
    command = [need_program("distccd"), "--daemon", "--no-detach", "--log-stderr", "--jobs", "6"]
    command += ["--listen", "127.0.0.1", "--allow", "127.0.0.1", "--port", str(port)]
    command += ["--log-level", "info", "--enable-tcp-insecure"]
    # As root it becomes another user, who cannot enter the test's own folders.
    with daemon(command, port, log, TMPDIR="/tmp", **variables):
        yield f"127.0.0.1:{port}/6", lambda: log.read_text().count("COMPILE_OK")
