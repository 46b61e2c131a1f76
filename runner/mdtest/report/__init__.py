"""Events to console, JSON, XML, markdown and HTML. The same log always gives the same reports."""
