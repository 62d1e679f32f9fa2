"""The CPU back end: Graph in, Plan out, and the Context that runs a Plan."""
