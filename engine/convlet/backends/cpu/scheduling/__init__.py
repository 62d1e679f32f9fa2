"""How a unit of work may be run: the schedules, how each is sized, and what it costs."""
