"""Files to frozen specs and settings. Nothing here runs anything from the project."""
