"""The front end's requests, models and workers, independent of HTTP and gRPC."""
