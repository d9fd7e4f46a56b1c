"""Dataset simulation: source generators, scenarios and the parallel shard writer."""
