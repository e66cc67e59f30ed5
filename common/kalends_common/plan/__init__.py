"""The parts of a query plan that travel from a frontend to its datanodes."""
