"""From a call to its result: the cache, the choice of how to run, slices and executors."""
