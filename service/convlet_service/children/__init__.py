"""The processes that the front end starts: workers, and the compiler."""
