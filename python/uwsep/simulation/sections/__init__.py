"""The tables of a scenario. Each validates its keys and samples its values for an example."""
