"""What `mdtest init` writes for a project, going by the files that it has."""
