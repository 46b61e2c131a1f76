"""Agent adapters. Each gives an agent's command and credentials, and parses its output."""
