"""The session, the scheduler, the one flow of a spec, and the retry policy."""
