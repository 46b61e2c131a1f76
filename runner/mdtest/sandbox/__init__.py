"""The seam between the flow and the places where commands run, and its back ends."""
