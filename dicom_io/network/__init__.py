"""C-ECHO and C-STORE, in both roles."""
