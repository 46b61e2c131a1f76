"""What mdtest keeps between runs: the history, its key, and a cache that is safe to delete."""
