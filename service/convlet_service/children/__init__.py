"""The processes that the front starts: workers, and the compiler."""
