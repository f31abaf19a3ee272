"""What enters and leaves a graph, and how it gets there."""
