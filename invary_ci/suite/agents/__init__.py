"""What only fault and attack suites need: agents, worlds, faults and threats."""
