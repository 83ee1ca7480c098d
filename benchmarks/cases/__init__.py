"""The cases, by subject. `@case` registers each under its name."""
