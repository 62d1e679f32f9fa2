"""What the engine needs of the machine: the native library, the cache, cores and files."""
