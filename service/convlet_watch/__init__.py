"""`convlet watch`: turns cameras into sensors, and learns from its mistakes.

    camera → frame → changed regions → /classify/batch → a steady state → MQTT, /sensors, metrics
                                              ↓ doubtful
                         model ← teach ← photos ← a person's label ← inbox

It is a client of the server's HTTP API and of the `convlet` commands. `watcher.py` joins the
parts, which all run on one event loop. Decoding and the slower writes are handed to threads.
"""
