"""What a person does when a proof fails: `shell` and `accept`. Neither calls a model."""
