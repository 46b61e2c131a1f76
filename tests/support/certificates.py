"""Certificates from an authority that no one trusts."""

import subprocess


def issue(folder, name):
    """Writes authority.pem, and server.pem with server.key for a name such as DNS:a.test."""
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2"
    for options in (
        "-subj /CN=authority -keyout authority.key -out authority.pem",
        "-subj /CN=server -keyout server.key -out server.pem -CA authority.pem -CAkey authority.key"
        f" -addext subjectAltName={name} -addext basicConstraints=CA:FALSE",
    ):
        subprocess.run(f"{new} {options}".split(), cwd=folder, check=True, capture_output=True)
