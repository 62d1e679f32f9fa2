"""The CPU back end: a compiler from a Graph to a Plan, and the Context that runs a Plan."""
