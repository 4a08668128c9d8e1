"""Reading an agent, its world, and the faults and attacks that it meets."""
