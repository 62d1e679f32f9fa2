"""Convlet's HTTP service and command line. Nothing here is a public Python interface."""
