"""Running workloads in scratch copies, and comparing and timing the runs."""
