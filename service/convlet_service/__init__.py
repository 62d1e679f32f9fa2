"""Convlet's server. Nothing here is a public Python interface.

A server is several processes. The *front end* is the one that `convlet serve` starts: it speaks
HTTP and gRPC, and holds the queue and the metrics (`server.py`, `http/`, `grpc/`, `core/`). It
never decodes an image or runs a model. Its *children* do: long-lived workers, and a short-lived
compiler for each model that loads (`children/`). They talk over sockets (`ipc/`).

A *plan* is a compiled model: a read-only file that all workers map.
"""
