"""A team's tracking server on loopback: MLflow with logins, on SQLite or on Postgres."""

import base64
import json
import os
import shutil
import subprocess
import tempfile
import urllib.request
from contextlib import contextmanager
from pathlib import Path

from harness import Project, unused_port

PASSWORDS = {name: f"{name}-opens-the-door" for name in ("admin", "alice", "bob")}
LOGINS = """
[mlflow]
default_permission = READ
database_uri = sqlite:///logins.db
admin_username = admin
# Hashing the password at every request would take most of the time.
auth_cache_ttl_seconds = 3600
"""


class Team:
    def __init__(self, project, uri):
        self.project, self.uri = project, uri

    def login(self, user):
        """The variables by which that user reaches the server."""
        return {
            "MLFLOW_TRACKING_URI": self.uri,
            "MLFLOW_TRACKING_USERNAME": user,
            "MLFLOW_TRACKING_PASSWORD": PASSWORDS[user],
        }

    def login_by_uri(self, user):
        return {"MLFLOW_TRACKING_URI": self.uri.replace("//", f"//{user}:{PASSWORDS[user]}@")}

    def administer(self, endpoint, **body):
        login = base64.b64encode(f"admin:{PASSWORDS['admin']}".encode()).decode()
        headers = {"Content-Type": "application/json", "Authorization": f"Basic {login}"}
        request = urllib.request.Request(f"{self.uri}/api/{endpoint}", json.dumps(body).encode(), headers)
        urllib.request.urlopen(request).close()


@contextmanager
def serving(folder, database="sqlite:///server.db"):
    project = Project(
        folder,
        MLFLOW_AUTH_CONFIG_PATH=str(folder / "logins.ini"),
        MLFLOW_AUTH_ADMIN_PASSWORD=PASSWORDS["admin"],
        MLFLOW_FLASK_SERVER_SECRET_KEY="for tests",
    )
    (folder / "logins.ini").write_text(LOGINS)
    team = Team(project, f"http://127.0.0.1:{(port := unused_port())}")
    words = (
        "--app-name",
        "basic-auth",
        "--backend-store-uri",
        database,
        "--host",
        "127.0.0.1",
        "--port",
        port,
    )
    with project.server("mlflow", "server", *words, "--workers", 1, health=f"{team.uri}/health"):
        for user in ("alice", "bob"):
            team.administer("2.0/mlflow/users/create", username=user, password=PASSWORDS[user])
        yield team


def postgres_folder():
    """Where its programs are: on the PATH, or where Debian keeps them."""
    found = [shutil.which("initdb"), *Path("/usr/lib/postgresql").glob("*/bin/initdb")]
    return next((Path(program).resolve().parent for program in found if program), None)


@contextmanager
def postgres():
    """The address of a new database."""
    user, port = "nobody" if os.geteuid() == 0 else None, unused_port()  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *words):
            command = [postgres_folder() / program, "-D", "data", *words]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "--no-sync", "--auth=trust", "--username=socc", "--encoding=UTF8", "--no-locale")
        run("pg_ctl", "start", "-l", "log", "-o", f"-F -h 127.0.0.1 -p {port} -k {folder}")
        try:
            yield f"postgresql+psycopg2://socc@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "-m", "immediate")
