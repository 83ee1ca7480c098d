"""Starting, finding and stopping the servers that hama-ops can use."""
