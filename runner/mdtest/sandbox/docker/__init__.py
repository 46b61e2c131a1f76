"""The Docker back end: the only package that imports the Docker SDK."""
