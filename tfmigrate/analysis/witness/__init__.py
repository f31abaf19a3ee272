"""Show that something does come after a graph's first trace. `analysis.state` shows that nothing can."""
