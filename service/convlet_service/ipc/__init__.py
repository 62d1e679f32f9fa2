"""How the front end (the HTTP process) and its child processes talk."""
