"""Other tools' programs for the same work, each as its own experts would write it."""
