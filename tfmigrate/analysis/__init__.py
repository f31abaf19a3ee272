"""What the code could do on every path, from `ast` and what the workload showed."""
